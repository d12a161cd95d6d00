"""The names of US places, as people type them and as the Census Bureau spells them."""

import re
import unicodedata
from dataclasses import dataclass

_STATE_LIST = """AL Alabama, AK Alaska, AZ Arizona, AR Arkansas, CA California, CO Colorado, CT Connecticut,
DE Delaware, DC District of Columbia, FL Florida, GA Georgia, HI Hawaii, ID Idaho, IL Illinois, IN Indiana,
IA Iowa, KS Kansas, KY Kentucky, LA Louisiana, ME Maine, MD Maryland, MA Massachusetts, MI Michigan,
MN Minnesota, MS Mississippi, MO Missouri, MT Montana, NE Nebraska, NV Nevada, NH New Hampshire,
NJ New Jersey, NM New Mexico, NY New York, NC North Carolina, ND North Dakota, OH Ohio, OK Oklahoma,
OR Oregon, PA Pennsylvania, RI Rhode Island, SC South Carolina, SD South Dakota, TN Tennessee, TX Texas,
UT Utah, VT Vermont, VA Virginia, WA Washington, WV West Virginia, WI Wisconsin, WY Wyoming,
AS American Samoa, GU Guam, MP Northern Mariana Islands, PR Puerto Rico, VI Virgin Islands"""

# The postal code for each state's folded name, and for the code itself.
STATES = {
    spelling.lower(): entry[:2]
    for entry in re.split(r",\s", _STATE_LIST)
    for spelling in (entry[:2], entry[3:])
}

_SHORT = {"saint": "st", "sainte": "ste", "fort": "ft", "mount": "mt"}
_KINDS = "city|town|village|borough|township|municipality|cdp"
_KIND = re.compile(rf"^(?:the )?(?:{_KINDS}) of | (?:{_KINDS})$")
_COUNTY = re.compile(r"^(?:county|parish) of | (?:county|co|parish)$")
_ADDRESS_END = re.compile(r"(?: \d{5})?(?: (?:us|usa|united states(?: of america)?))?$")
_MAX_STATE_WORDS = 3


@dataclass(frozen=True)
class PlaceQuery:
    # Folded.
    name: str
    state: str | None


def fold(text: str) -> str:
    """Lower case without accents or punctuation, and with St, Ft and Mt cut short."""
    plain = "".join(
        letter for letter in unicodedata.normalize("NFKD", text) if not unicodedata.combining(letter)
    )
    words = re.findall(r"[^\W_]+", re.sub("[.'\N{RIGHT SINGLE QUOTATION MARK}]", "", plain.casefold()))
    return " ".join(_SHORT.get(word, word) for word in words)


def readings(text: str) -> list[PlaceQuery]:
    """What the text may mean, the likeliest first. Without a comma, "Port Washington" has two meanings."""
    parts = [
        part for part in (_ADDRESS_END.sub("", f" {fold(part)}").strip() for part in text.split(",")) if part
    ]
    if len(parts) > 1 and parts[-1] in STATES:
        names = [parts[0]] if len(parts) == 3 and _COUNTY.search(parts[1]) else parts[:-1]
        return [PlaceQuery(" ".join(names), STATES[parts[-1]])]
    words = " ".join(parts).split() or fold(text).split()
    found = [PlaceQuery(" ".join(words), None)]
    for count in range(min(_MAX_STATE_WORDS, len(words) - 1), 0, -1):
        if state := STATES.get(" ".join(words[-count:])):
            found.append(PlaceQuery(" ".join(words[:-count]), state))
    return found


def without_kind(name: str) -> str:
    """Chico for "City of Chico"."""
    return _KIND.sub("", name)


def county_name(name: str) -> str | None:
    """Butte for "Butte County", and None for a name that does not say that it is a county's."""
    return _COUNTY.sub("", name) if _COUNTY.search(name) else None


def short_names(official: str) -> set[str]:
    """What people say for "Boise City", "San Buenaventura (Ventura)" or "Nashville-Davidson"."""
    parts = [
        *re.findall(r"\((?!balance)(.+)\)", official),
        *(re.split(at, official)[0] for at in (r"\(", "[-/]")),
    ]
    return {without_kind(fold(part)).removeprefix("urban ") for part in parts}
