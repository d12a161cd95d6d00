from tests.compatibility.surface import SNAPSHOT, current


def test_the_api_the_flags_and_the_routes_are_those_of_the_snapshot(tmp_path):
    released, now = set(SNAPSHOT.read_text(encoding="utf-8").splitlines()), current(tmp_path)
    assert sorted(released - now) == [], "Programs rely on these, so they must keep working."
    assert sorted(now - released) == [], "Add these with `python -m tests.compatibility.surface`."
