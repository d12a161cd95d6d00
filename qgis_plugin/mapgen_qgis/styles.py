"""Styles for layers that come from the service, which sends no QML."""

from __future__ import annotations

from typing import NamedTuple

from qgis.core import QgsExpression, QgsFillSymbol, QgsLineSymbol, QgsRuleBasedRenderer, QgsSymbol
from qgis.PyQt.QtGui import QColor

from .service import Json


class _Rule(NamedTuple):
    label: str
    colour: str
    condition: str
    dashed: bool = False


def plain_renderer(kind: str, colour: str) -> QgsRuleBasedRenderer:
    """`kind` is building or road."""
    return _renderer(kind, [_Rule(kind.capitalize(), colour, "")])


def review_renderer(kind: str, extras: Json) -> QgsRuleBasedRenderer:
    """As the viewer draws it. `extras` is the key `mapgen` of the service's TileJSON."""
    colours, undecided = extras["colours"], '"review" IS NULL AND'
    rules = [_Rule("Undecided", colours[kind], "ELSE")]
    if extras["compared"]:
        rules += [
            _Rule("Not in the reference", colours["new"], f"{undecided} osm_status = 'new'"),
            _Rule("Unconfirmed", colours["unconfirmed"], f"{undecided} osm_status = 'unconfirmed'", True),
        ]
    for change, colour in (extras.get("changes") or {}).get("colours", {}).items():
        condition = f"{undecided} change = {QgsExpression.quotedString(change)}"
        rules.append(_Rule(change.capitalize(), colour, condition))
    rules += [
        _Rule("Accepted or edited", colours["reviewed"], '"review" IS NOT NULL AND review_outdated IS NOT 1'),
        _Rule("Decided on an older flight", colours["outdated"], "review_outdated = 1", True),
    ]
    return _renderer(kind, rules)


def _renderer(kind: str, rules: list[_Rule]) -> QgsRuleBasedRenderer:
    root = QgsRuleBasedRenderer.Rule(None)
    for rule in rules:
        symbol = _symbol(kind, QColor(rule.colour), dashed=rule.dashed)
        root.appendChild(QgsRuleBasedRenderer.Rule(symbol, 0, 0, rule.condition, rule.label))
    return QgsRuleBasedRenderer(root)


def _symbol(kind: str, colour: QColor, *, dashed: bool) -> QgsSymbol:
    rgb, stroke = f"{colour.red()},{colour.green()},{colour.blue()}", "dash" if dashed else "solid"
    if kind == "road":
        return QgsLineSymbol.createSimple({"line_color": rgb, "line_style": stroke, "line_width": "0.7"})
    outline = {"outline_color": rgb, "outline_style": stroke, "outline_width": "0.45"}
    return QgsFillSymbol.createSimple({"color": f"{rgb},50", **outline})
