import pytest

from mapgen.errors import InputError, SourceError
from mapgen.sources.places import find_place
from tests.support.census import CensusServer
from tests.support.loopback import SIGN_IN_PAGE


@pytest.fixture(scope="module")
def census():
    with CensusServer() as server:
        yield server


@pytest.fixture(scope="module")
def settings(census, tmp_path_factory):
    return census.settings(tmp_path_factory.mktemp("cache"))


NAMES = {
    "Chico city, CA": [
        *("Chico, CA", "chico,ca", "CHICO CITY, California", "City of Chico, CA", " Chico  CA ", "0000001"),
        *(
            "Chico, CA, USA",
            "Chico, CA 95926",
            "Chico, Butte County, California",
            "Chico\N{NO-BREAK SPACE}California",
        ),
    ],
    "Butte County, CA": ["Butte County, California", "butte co., ca", "County of Butte, CA", "Butte, CA"],
    "Carson city, CA": ["Carson, CA", "Carson City, CA"],
    "Carson City, NV": ["Carson City, Nevada"],
    "Los Angeles city, CA": ["Los Angeles, CA", "Los Angeles"],
    "Los Angeles County, CA": ["Los Angeles County"],
    "La Cañada Flintridge city, CA": [
        "La Canada Flintridge, CA",
        "La Can\N{COMBINING TILDE}ada-Flintridge, CA",
    ],
    "Mountain View CDP, CA": ["Mountain View CDP, CA"],
    "San Buenaventura (Ventura) city, CA": ["Ventura, CA", "San Buenaventura, CA"],
    "Boise City city, ID": ["Boise, ID", "Boise City, Idaho"],
    "Coeur d'Alene city, ID": ["Coeur d\N{RIGHT SINGLE QUOTATION MARK}Alene, ID"],
    "St. Louis city, MO": ["Saint Louis, MO", "St Louis city, Missouri"],
    "St. Louis County, MO": ["St. Louis County, MO"],
    "Orleans Parish, LA": ["Orleans Parish, Louisiana", "Orleans County, LA"],
    "New York city, NY": ["New York, NY", "New York City", "New York, New York"],
    "Port Washington CDP, NY": ["Port Washington"],
    "Nashville-Davidson metropolitan government (balance), TN": ["Nashville, TN"],
    "Washington city, DC": ["Washington, D.C.", "washington dc"],
    "Davis town, WV": ["Davis West Virginia", "Town of Davis, WV"],
    "Hempstead village, NY": ["Hempstead, NY"],
    "Hempstead town, NY": ["Town of Hempstead, NY"],
    "Acton town, MA": ["Acton, MA"],
    "California, CA": ["California", "ca", "State of California"],
    "New York, NY": ["New York State"],
}


@pytest.mark.parametrize(("text", "label"), [(text, label) for label in NAMES for text in NAMES[label]])
def test_a_name_as_people_type_it(census, settings, text, label):
    assert find_place(text, settings).equals(census.outlines[label])


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ("Chico", ["Chico city, CA", "Chico city, TX"]),
        ("Butte County", ["Butte County, CA", "Butte County, ID"]),
        ("Mountain View, CA", ["Mountain View CDP, CA", "Mountain View city, CA"]),
        ("Hampden, MA", ["Hampden County, MA", "Hampden town, MA"]),
        ("New York", ["State of New York", "New York city, NY"]),
        ("Franklin, CA", ["0000009 (Franklin CDP, CA)", "0000010 (Franklin CDP, CA)"]),
        ("Chicco, CA", ["Chico city, CA"]),
        ("Chico, OR", ["Chico city, CA", "Chico city, TX"]),
        ("Chico, Calfornia", ["Chico city, CA", "Chico city, TX"]),
        ("Bute County, CA", ["Butte County, CA"]),
    ],
)
def test_an_ambiguous_or_unknown_name_lists_candidates_that_can_be_typed(settings, text, lines):
    with pytest.raises(InputError) as caught:
        find_place(text, settings)
    listed = [line.strip() for line in str(caught.value).splitlines()[1:]]
    assert set(lines) <= set(listed)
    assert len({find_place(line, settings).wkb for line in lines}) == len(lines)


@pytest.mark.parametrize("text", [", ,", "x" * 5000, "00001", "' OR 1=1 --", "USA"], ids=range(5))
def test_what_is_no_place(settings, text):
    with pytest.raises(InputError, match="Give a name and its state"):
        find_place(text, settings)


def test_only_the_file_that_is_needed_is_downloaded_and_only_once(tmp_path):
    with CensusServer(faults=[503, SIGN_IN_PAGE, "cut"]) as census:
        first = find_place("Chico, CA", census.settings(tmp_path))
    assert {path for path, _ in census.requests} == {"/cb_2025_us_place_500k.zip"}
    assert find_place("Chico, CA", census.settings(tmp_path)) == first


@pytest.mark.parametrize(
    ("fault", "message"), [(SIGN_IN_PAGE, "zip file"), (404, "census_url"), (503, "503")]
)
def test_a_failed_download_is_not_cached(tmp_path, fault, message):
    with CensusServer(faults=[fault] * 3) as census:
        with pytest.raises(SourceError, match=message):
            find_place("Chico, CA", census.settings(tmp_path))
        census.faults.clear()
        assert find_place("Chico, CA", census.settings(tmp_path)).area
