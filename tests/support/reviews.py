"""Reading a reviewed map back, in the metres of `tests.support.maps`."""

import networkx
import shapely

from tests.support.maps import metres, read_features


def delivered(out, name="buildings"):
    """By id, each feature's fields and its `shape`."""
    features = read_features(out / f"{name}.geojson")
    rows = [f["properties"] | {"shape": metres(shapely.geometry.shape(f["geometry"]))} for f in features]
    assert len({row["id"] for row in rows}) == len(rows)
    return {row["id"]: row for row in rows}


def road_graph(out):
    """Checks that the roads at one node end at exactly one point, and the reverse."""
    graph, ends = networkx.MultiGraph(), set()
    for feature in read_features(out / "roads.geojson"):
        fields, line = feature["properties"], feature["geometry"]["coordinates"]
        ends |= {(fields["from_node"], tuple(line[0])), (fields["to_node"], tuple(line[-1]))}
        graph.add_edge(fields["from_node"], fields["to_node"], **fields)
    assert len(ends) == len(dict(ends)) == len({place for _, place in ends})
    return graph


def length_by_review(out):
    lengths = {}
    for row in delivered(out, "roads").values():
        lengths[row["review"]] = lengths.get(row["review"], 0) + row["shape"].length
    return lengths


def vector_files(out):
    return {path.name: path.read_bytes() for path in out.glob("*.geojson")}
