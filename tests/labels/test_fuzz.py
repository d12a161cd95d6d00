"""Whatever is done to a label file, it gives sound labels or a message."""

import json

import shapely
from hypothesis import given, settings
from hypothesis import strategies as st

from mapgen.errors import InputError
from tests.support.osm_files import OsmData, collection, hamlet, read, ring, sizes

quickly = settings(derandomize=True, deadline=None, database=None, max_examples=50)

JUNK = st.sampled_from(
    [None, True, -1, 0, 2**70, 1e308, 0.5, "", "x", "\0", "\ud800", "é" * 2000, [], {}, [[]], [None]]
)


def sound_or_refused(path):
    try:
        labels = read(path.parent, path)
    except InputError as error:
        return path.name in str(error) and "\n" not in str(error)
    shapes = {"building": "Polygon", "road": "LineString"}
    return all(
        feature.geometry.is_valid
        and feature.geometry.length
        and feature.geometry.geom_type == shapes[feature.kind]
        for feature in labels.features.read()
    )


def slots(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from slots(value[key])


def overpass():
    data = hamlet()
    return {"elements": data.nodes[:8] + data.ways + data.relations}


def geojson():
    house, street = shapely.box(10, 10, 22, 20), shapely.LineString([(0, 50), (110, 50)])
    return collection((house, {"building": "yes"}), (street, {"highway": "primary", "width": 7, "name": "A"}))


@settings(quickly, max_examples=100)
@given(make=st.sampled_from([overpass, geojson]), slot=st.integers(0, 200), junk=JUNK, remove=st.booleans())
def test_json_with_one_value_replaced(tmp_path_factory, make, slot, junk, remove):
    document = json.loads(json.dumps(make()))
    places = list(slots(document))
    parent, key = places[slot % len(places)]
    if remove:
        del parent[key]
    else:
        parent[key] = junk
    path = tmp_path_factory.getbasetemp() / "fuzzed.json"
    path.write_text(json.dumps(document), encoding="utf-8")
    assert sound_or_refused(path)


@quickly
@given(name=st.sampled_from(["f.osm", "f.json", "f.osm.pbf"]), at=st.floats(0, 1), junk=st.binary(max_size=3))
def test_osm_with_some_bytes_replaced(tmp_path_factory, name, at, junk):
    path = hamlet().save(tmp_path_factory.getbasetemp() / name)
    data = path.read_bytes()
    start = int(at * len(data))
    path.write_bytes(data[:start] + junk + data[start + 2 :])
    assert sound_or_refused(path)


@quickly
@given(
    st.lists(
        st.lists(st.tuples(*[st.sampled_from([0, 10, 20, 30])] * 2), min_size=1, max_size=6),
        min_size=1,
        max_size=3,
    )
)
def test_any_tangle_of_rings(tmp_path_factory, tangles):
    data, tags = OsmData(), {"building": "yes"}
    data.relation(tags, outer=[data.way([*points, points[0]], tags) for points in tangles])
    assert sound_or_refused(data.save(tmp_path_factory.getbasetemp() / "tangle.osm"))


@settings(quickly, max_examples=20)
@given(
    cuts=st.sets(st.integers(1, 3)),
    backwards=st.lists(st.booleans(), min_size=4, max_size=4),
    order=st.randoms(),
)
def test_an_outer_ring_may_be_cut_anywhere(tmp_path_factory, cuts, backwards, order):
    data, corners, ends = OsmData(), ring(0, 0, 40, 40), [0, *sorted(cuts), 4]
    pieces = [
        corners[start : end + 1][:: -1 if flip else 1]
        for start, end, flip in zip(ends, ends[1:], backwards, strict=False)
    ]
    order.shuffle(pieces)
    data.relation(
        {"building": "yes"},
        outer=[data.way(piece) for piece in pieces],
        inner=[data.way(ring(10, 10, 30, 30))],
    )
    folder = tmp_path_factory.getbasetemp()
    assert sizes(read(folder, data.save(folder / "cut.osm"))) == ([1200], [])
