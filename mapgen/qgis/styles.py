"""QGIS styles, as rules that pick a symbol for each feature."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from mapgen.store.schema import GEOPACKAGE_FILE, PLURAL
from mapgen.writers.geopackage import add_table_to_geopackage
from mapgen.writers.layers import OutputLayer
from mapgen.writers.palette import CHANGE_COLOURS, COLOURS
from mapgen.writers.render import render


@dataclass(frozen=True)
class StyleRule:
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
_UNCONFIRMED_RULES = tuple(
    StyleRule(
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
    StyleRule("Mapped", COLOURS["reference"], False, "\"status\" = 'mapped'", dashed=True, fill_opacity=0),
    StyleRule("Failed", COLOURS["failed"], False, "\"status\" = 'failed'", fill_opacity=0.45),
    StyleRule("No imagery", COLOURS["no_imagery"], False, "\"status\" = 'no_imagery'", fill_opacity=0.45),
)


def rules_for(layer: OutputLayer) -> tuple[StyleRule, ...]:
    is_line = layer.geometry_type == "LineString"
    if layer.name == "coverage":
        return _COVERAGE_RULES
    if "unconfirmed" in layer.name:
        return tuple(rule for rule in _UNCONFIRMED_RULES if rule.is_line == is_line)
    kind = "road" if is_line else "building"
    if "change" in layer.fields:
        return tuple(
            StyleRule(
                change.capitalize(),
                colour,
                is_line,
                f"\"change\" = '{change}'",
                fill_opacity=0.1,
                outline_mm=0.6,
            )
            for change, colour in CHANGE_COLOURS.items()
            if not (is_line and change == "enlarged")
        )
    if "osm_status" not in layer.fields:
        return (StyleRule(kind.capitalize(), COLOURS[kind], is_line),)
    return (
        StyleRule("New: missing from the reference", COLOURS["new"], is_line, "\"osm_status\" = 'new'"),
        StyleRule(
            "Outside the reference's coverage", COLOURS[kind], is_line, '"osm_status" IS NULL', dashed=True
        ),
        StyleRule("Already mapped", COLOURS[kind], is_line, "ELSE"),
    )


def write_styles(folder: Path, layers: Mapping[str, OutputLayer]) -> None:
    """Write a QML file beside each GeoJSON file, and store each layer's style in the GeoPackage."""
    files = {name: rules_for(layers[name]) for name in (*PLURAL.values(), "coverage")}
    if any(name.startswith("unconfirmed") for name in layers):
        files["unconfirmed"] = _UNCONFIRMED_RULES
    for name, rules in files.items():
        (folder / f"{name}.qml").write_text(_qml(rules), encoding="utf-8")
    store_styles(folder, layers)


def store_styles(folder: Path, layers: Mapping[str, OutputLayer]) -> None:
    _store_default_styles(
        folder / GEOPACKAGE_FILE, {name: _qml(rules_for(layer)) for name, layer in layers.items()}
    )


def _store_default_styles(path: Path, styles: Mapping[str, str]) -> None:
    """Store each layer's QML where QGIS looks for its default style."""
    rows = [
        {
            "f_table_catalog": "",
            "f_table_schema": "",
            "f_table_name": name,
            "f_geometry_column": "geom",
            "styleName": name,
            "styleQML": qml,
            "styleSLD": "",
            "useAsDefault": True,
            "description": "",
            "owner": "",
            "ui": "",
            "update_time": "",
        }
        for name, qml in styles.items()
    ]
    add_table_to_geopackage(path, "layer_styles", rows)


def _qml(rules: tuple[StyleRule, ...]) -> str:
    return render("mapgen.qgis", "style.qml", rules=rules)
