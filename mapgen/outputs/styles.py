"""QGIS styles, as rules that pick a symbol for each feature."""

from dataclasses import dataclass

from mapgen.outputs.layers import Layer
from mapgen.outputs.palette import COLOURS
from mapgen.outputs.render import render


@dataclass(frozen=True)
class Rule:
    label: str
    colour: str
    is_line: bool
    filter: str = ""
    dashed: bool = False
    fill_opacity: float = 0.3
    outline_mm: float = 0.35

    @property
    def rgb(self) -> str:
        return ",".join(map(str, bytes.fromhex(self.colour[1:])))


# `unconfirmed.geojson` holds both classes. QGIS opens it as two layers, and gives both the same style.
UNCONFIRMED_RULES = tuple(
    Rule(
        f"Unconfirmed {kind}",
        COLOURS["unconfirmed"],
        kind == "road",
        f"\"class\" = '{kind}'",
        dashed=True,
        fill_opacity=0.1,
        outline_mm=0.6,
    )
    for kind in ("building", "road")
)
_COVERAGE_RULES = (
    Rule("Mapped", COLOURS["reference"], False, "\"status\" = 'mapped'", dashed=True, fill_opacity=0),
    Rule("Failed", COLOURS["failed"], False, "\"status\" = 'failed'", fill_opacity=0.45),
    Rule("No imagery", COLOURS["no_imagery"], False, "\"status\" = 'no_imagery'", fill_opacity=0.45),
)


def rules_for(layer: Layer) -> tuple[Rule, ...]:
    is_line = layer.geometry_type == "LineString"
    if layer.name == "coverage":
        return _COVERAGE_RULES
    if layer.name.startswith("unconfirmed"):
        return tuple(rule for rule in UNCONFIRMED_RULES if rule.is_line == is_line)
    kind = "road" if is_line else "building"
    if "osm_status" not in layer.fields:
        return (Rule(kind.capitalize(), COLOURS[kind], is_line),)
    return (
        Rule("New: missing from the reference", COLOURS["new"], is_line, "\"osm_status\" = 'new'"),
        Rule("Already mapped", COLOURS[kind], is_line, "ELSE"),
    )


def qml(rules: tuple[Rule, ...]) -> str:
    return render("style.qml", rules=rules)
