"""Filling in templates. Every value is escaped, so that a name stays text."""

import re
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

from mapgen.writers.palette import COLOURS

# XML has no way to write these, and the last ones are bytes of a file name that is not valid Unicode.
_UNWRITABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff\ud800-\udfff]")


def render(package: str, template: str, /, **values: object) -> str:
    """Fill in a file from the `templates` folder of a package."""
    return _UNWRITABLE.sub(
        "\ufffd", _environment(package).get_template(template).render(colours=COLOURS, **values)
    )


@cache
def _environment(package: str) -> Environment:
    environment = Environment(
        loader=PackageLoader(package),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": _number, "percent": _percent, "duration": _duration}
    return environment


def _number(value: float | None, digits: int = 0) -> str:
    return "\N{EN DASH}" if value is None else f"{value:,.{digits}f}"


def _percent(share: float | None) -> str:
    return "\N{EN DASH}" if share is None else f"{share:.0%}"


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
