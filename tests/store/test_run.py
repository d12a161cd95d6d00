import json

import pytest

from mapgen.config.recipe import Recipe
from mapgen.errors import InputError
from mapgen.store.run import FORMAT_VERSION, MapRecord, RunRecord, UnreadableFile, read_run


def test_a_record_comes_back_as_it_was_written(tmp_path):
    record = RunRecord.of(Recipe(year=2020), map=MapRecord(finished_cells=3), timings_s={"mapping": 1.23456})
    (tmp_path / "run.json").write_text(record.model_dump_json(), encoding="utf-8")
    assert read_run(tmp_path) == record
    assert (record.settings["year"], record.timings_s) == (2020, {"mapping": 1.235})
    assert {"mapgen", "torch", "python"} <= record.versions.keys()


def test_a_public_record_holds_no_token():
    url = "https://me:secret@example.org/a.tif?sig=secret&se=1"
    broken = MapRecord(unreadable=[UnreadableFile(path=url, error=f"Cannot read '{url}'.")])
    public = RunRecord.of(Recipe(imagery=(url,)), map=broken).public()
    assert "secret" not in public.model_dump_json()
    assert public.settings["imagery"] == ["https://example.org/a.tif"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "has no run.json"),
        (json.dumps({"format_version": FORMAT_VERSION + 1, "map": "changed"}), "version 2.*Upgrade mapgen"),
        ('{"format_version": 1, "map": 3}', "damaged"),
        ('{"format_version": "one"}', "damaged"),
        ("[1", "damaged"),
        ("[]", "damaged"),
    ],
)
def test_a_record_that_cannot_be_read_says_why(tmp_path, text, message):
    if text:
        (tmp_path / "run.json").write_text(text, encoding="utf-8")
    with pytest.raises(InputError, match=message):
        read_run(tmp_path)
