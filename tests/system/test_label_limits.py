"""Files beyond the stated limits are refused in a process with little memory and time."""

import gzip
import json
import struct
import subprocess
import sys
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq

CAPPED = """
import json, resource, sys
from pathlib import Path
import mapgen.geo.drivers
from mapgen.config.loading import load_recipe
from mapgen.errors import InputError
from tests.support.osm_files import read

resource.setrlimit(resource.RLIMIT_DATA, (1500 * 2**20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
outcomes = {}
for path in sorted(Path(sys.argv[1]).iterdir()):
    print(path.name, file=sys.stderr, flush=True)
    try:
        outcome = load_recipe(path, {}) if path.suffix == ".yaml" else read(path.parent.parent, path).skipped
    except InputError as error:
        outcome = error
    outcomes[path.name] = str(outcome)
print(json.dumps(outcomes))
"""
FEATURE = (
    b'{"type": "FeatureCollection", "features": [{"type": "Feature", "geometry": {"type": "LineString", '
)


def write_excesses(folder):
    entities = "".join(f'<!ENTITY e{n + 1} "&e{n};&e{n};">' for n in range(40))
    doctype = f'<!DOCTYPE osm [<!ENTITY e0 "ha">{entities}]>'
    files = {
        "deep.geojson": FEATURE + b'"coordinates": ' + b"[" * 10**6,
        "deep_overpass.json": b'{"elements": ' + b"[" * 10**6,
        "long_feature.geojson": FEATURE + b'"coordinates": [' + b"[1,1]," * 5 * 10**6 + b"[1,1]]}}]}",
        "long_string.json": b'{"elements": [{"type": "' + b"x" * 3 * 10**7 + b'"}]}',
        "swelling.osm.gz": gzip.compress(b" " * 10**7) * 1000,
        "entities.osm": f'{doctype}<osm version="0.6">&e40;</osm>'.encode(),
        "deep.osm": b'<osm version="0.6">' + b"<way>" * 10**6,
        "huge_block.pbf": b"\x7f\xff\xff\xff\x0a\x09OSMHeader",
        "deep.yaml": b"imagery: " + b"[" * 900_000,
        "aliases.yaml": (
            "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(60))
        ).encode(),
    }
    for name, data in files.items():
        (folder / name).write_bytes(data)
    with (folder / "huge.yaml").open("wb") as sparse:
        sparse.truncate(10**10)
    with zipfile.ZipFile(folder / "swelling.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.shp", bytes(11 * 10**7))
    nested = struct.pack("<BII", 1, 7, 1) * 10**5 + struct.pack("<BIdd", 1, 1, -118.078, 33.885)
    geo = {"primary_column": "geometry", "columns": {"geometry": {"encoding": "WKB"}}}
    pq.write_table(
        pa.table({"geometry": [nested]}, metadata={"geo": json.dumps(geo)}), folder / "deep.parquet"
    )


def test_excesses_are_refused_under_a_cap(tmp_path):
    folder = tmp_path / "files"
    folder.mkdir()
    write_excesses(folder)
    ran = subprocess.run([sys.executable, "-c", CAPPED, folder], capture_output=True, text=True, check=False)
    assert ran.returncode == 0, ran.stderr
    outcomes = json.loads(ran.stdout)
    causes = {
        "aliases.yaml": "over 50,000 values",
        "deep.geojson": "nests deeper than 30",
        "deep.osm": "is damaged",
        "deep.parquet": "unreadable geometry",
        "deep.yaml": "nests deeper than 16",
        "deep_overpass.json": "nests deeper than 30",
        "entities.osm": "is damaged",
        "huge.yaml": "over 1 MB",
        "huge_block.pbf": "is damaged",
        "long_feature.geojson": "feature of over 20 MB",
        "long_string.json": "feature of over 20 MB",
        "swelling.osm.gz": "over 200 times its size",
        "swelling.zip": "over 200 times its size",
    }
    assert {name: outcome for name, outcome in outcomes.items() if causes[name] not in outcome} == {}
    assert outcomes.keys() == causes.keys()
