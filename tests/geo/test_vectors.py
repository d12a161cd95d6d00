import gzip
import json
import unicodedata
import zipfile

import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st

from mapgen.errors import InputError, LimitError
from mapgen.geo import json_files
from mapgen.geo.vectors import read_layer
from tests.support.osm_files import collection, lonlat

HOUSE = shapely.box(10, 10, 22, 20)
DOCUMENT = collection((HOUSE, {"Name": "Café [{“Été”"}))
TEXT = json.dumps(DOCUMENT, ensure_ascii=False, indent=1)
FEATURE = json.dumps(DOCUMENT["features"][0])


def records(folder, data, name="a.geojson"):
    (folder / name).write_bytes(data)
    return list(read_layer(folder / name, fields=["name"]))


def recased(words, change):
    text = TEXT
    for word in words.split():
        text = text.replace(f'"{word}"', f'"{change(word)}"')
    return text.encode()


KEYS, TYPES = "type features geometry coordinates properties", "FeatureCollection Feature Polygon"
SAVED = {
    **{
        encoding: TEXT.encode(encoding)
        for encoding in ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"]
    },
    "CRLF": TEXT.replace("\n", "\r\n").encode(),
    "CR": TEXT.replace("\n", "\r").encode(),
    "blank lines first": b"\n\n " + TEXT.encode(),
    "sorted keys": json.dumps(DOCUMENT, sort_keys=True).encode(),
    "lower-case types": recased(TYPES, str.lower),
    "upper-case types": recased(TYPES, str.upper),
    "capital keys": recased(KEYS, str.capitalize),
    "upper-case keys": recased(KEYS, str.upper),
    "no spaces": json.dumps(DOCUMENT, separators=(",", ":")).encode(),
    "one feature": FEATURE.encode(),
    "a sequence": f"\x1e{FEATURE}\n".encode(),
    "a list": f"[{FEATURE}]".encode(),
    "gzip": gzip.compress(TEXT.encode("utf-16")),
}


@pytest.mark.parametrize("saved", SAVED)
def test_geojson_however_it_was_saved(tmp_path, saved):
    (record,) = records(tmp_path, SAVED[saved])
    assert record.geometry.equals(lonlat(HOUSE))
    assert record.attributes == {"name": "Café [{“Été”"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
@pytest.mark.parametrize("form", ["NFC", "NFD"])
@pytest.mark.parametrize("other", ["晦滴刁励", "笛患晶怠", "Тису", "섰웜곧"])
def test_names_in_several_scripts_keep_their_accents(tmp_path, other, form, encoding):
    names = [other, "Cañada Road"]
    document = collection(*((HOUSE, {"name": name}) for name in names))
    text = unicodedata.normalize(form, json.dumps(document, ensure_ascii=False, indent=1))
    assert [record.attributes["name"] for record in records(tmp_path, text.encode(encoding))] == names


SEQUENCES = {
    "lines": f"{FEATURE}\n" * 3,
    "CR": f"{FEATURE}\r" * 3,
    "RFC 8142": f"\x1e{FEATURE}\n" * 3,
    "commas": f"{FEATURE},\n" * 3,
    "country codes": f"USA\t{FEATURE}\n" * 3,
    "sorted keys, indented": json.dumps(DOCUMENT["features"][0], sort_keys=True, indent=1) * 3,
    "bare geometries": f"{json.dumps(DOCUMENT['features'][0]['geometry'])}\n" * 3,
}


@pytest.mark.parametrize("chunk_bytes", [50, 1 << 20])
@pytest.mark.parametrize("saved", SEQUENCES)
def test_no_feature_of_a_sequence_is_lost(tmp_path, monkeypatch, saved, chunk_bytes):
    monkeypatch.setattr(json_files, "_CHUNK_BYTES", chunk_bytes)
    found = records(tmp_path, SEQUENCES[saved].encode())
    assert [record.geometry.equals(lonlat(HOUSE)) for record in found] == [True] * 3


def test_an_empty_collection_has_no_records(tmp_path):
    assert records(tmp_path, b'{"type": "FeatureCollection", "features": []}') == []


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "not recognised"),
        (b"<html><body>Please log in</body></html>", "not recognised"),
        (TEXT.encode()[:-9], "ends in the middle"),
        (b'{"type": "Point", "coordinates": [33.9, -118.1]}', "latitude first"),
        (b'{"type": "Point", "coordinates": [400200, 3750000]}', "not in degrees"),
        (TEXT.replace('"Feature"', '"Feture"').encode(), 'lacks "type": "Feature" in 1'),
        (b"PK\x03\x04 and no more", "cannot be unpacked"),
        (gzip.compress(TEXT.encode())[:-12], "cannot be unpacked"),
        (TEXT.encode() * 2, "not all are single features"),
        (f"{FEATURE}\n{FEATURE[20:]}\n{FEATURE}".encode(), "never opened"),
        (f"{FEATURE}\n{FEATURE.replace(':', '=', 2)}\n{FEATURE}".encode(), 'lacks "type": "Feature" in 1'),
    ],
    ids=range(11),
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, data, cause):
    with pytest.raises(InputError, match=rf"a\.geojson.*{cause}"):
        records(tmp_path, data)


def test_a_missing_file_is_named():
    with pytest.raises(InputError, match=r"no file absent\.gpkg:roads"):
        list(read_layer("absent.gpkg:roads"))


def test_nesting_is_read_up_to_the_limit(tmp_path):
    def nested(depth):
        return TEXT.replace('"Name"', f'"deep": {"[" * (depth - 4)}{"]" * (depth - 4)}, "Name"').encode()

    assert len(records(tmp_path, nested(json_files.MAX_JSON_DEPTH))) == 1
    with pytest.raises(LimitError, match="nests deeper"):
        records(tmp_path, nested(json_files.MAX_JSON_DEPTH + 1))


def test_the_size_limit_is_for_a_feature_and_not_for_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(json_files, "MAX_JSON_FEATURE_BYTES", 1000)
    monkeypatch.setattr(json_files, "_CHUNK_BYTES", 100)
    assert len(records(tmp_path, json.dumps(collection(*[(HOUSE, {})] * 20)).encode())) == 20
    with pytest.raises(LimitError, match="has a feature of over"):
        records(tmp_path, json.dumps(collection((HOUSE, {"note": "x" * 1200}))).encode())


def test_an_archive_stays_in_its_folder(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr(f"../../{tmp_path}/outside.geojson", TEXT)
    assert len(list(read_layer(tmp_path / "a.zip"))) == 1
    assert not (tmp_path / "outside.geojson").exists()


def depth_of(value):
    if isinstance(value, dict | list):
        return 1 + max(map(depth_of, value.values() if isinstance(value, dict) else value), default=0)
    return 0


TRICKY = st.text('[]{}"\\é;=', max_size=5)
VALUES = st.recursive(
    TRICKY,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TRICKY, inner, max_size=3),
    max_leaves=8,
)


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(value=VALUES, chunk_bytes=st.integers(1, 9), encoding=st.sampled_from(["utf-8", "utf-16", "cp1252"]))
def test_depth_is_measured_exactly_wherever_chunks_end(tmp_path_factory, value, chunk_bytes, encoding):
    path = tmp_path_factory.getbasetemp() / "depth.json"
    path.write_bytes(json.dumps([value], ensure_ascii=False).encode(encoding))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_files, "_CHUNK_BYTES", chunk_bytes)
        patch.setattr(json_files, "MAX_JSON_DEPTH", depth_of([value]))
        with json_files.checked_json(path, "it") as plain:
            assert json.loads(plain.read_text(encoding="utf-8")) == [value]
        patch.setattr(json_files, "MAX_JSON_DEPTH", depth_of(value))
        with pytest.raises(LimitError), json_files.checked_json(path, "it"):
            pass


@pytest.mark.parametrize("name", ["A É.JSON", "new!.geojson", "a;b #2 (50%).geojson", "no suffix"])
def test_any_file_name(tmp_path, name):
    assert len(records(tmp_path, TEXT.encode(), name)) == 1


def test_the_nan_that_python_writes_is_an_empty_value(tmp_path):
    (record,) = records(tmp_path, json.dumps(collection((HOUSE, {"name": float("nan")}))).encode())
    assert record.attributes == {}


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("offset", [2**16 - 1, 2**17])
def test_the_first_accent_may_come_anywhere(tmp_path, encoding, offset):
    text = json.dumps(collection((HOUSE, {"name": "Peña"})), ensure_ascii=False)
    padded = text.replace('"name"', " " * (offset - text.index("ñ")) + '"name"')
    (record,) = records(tmp_path, padded.encode(encoding))
    assert record.attributes == {"name": "Peña"}


@pytest.mark.parametrize("name", ["北京路", "Łódź", "улица Мира", "½ St", "Ñ", "A\N{EN DASH}1"])
def test_utf8_is_never_taken_for_another_encoding(tmp_path, name):
    text = json.dumps(collection((HOUSE, {"name": name})), ensure_ascii=False)
    assert records(tmp_path, text.encode())[0].attributes == {"name": name}
