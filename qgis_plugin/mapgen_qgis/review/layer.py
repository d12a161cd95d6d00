"""A scratch layer with the map's features in view. What is saved in it becomes decisions."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from qgis.core import (
    QgsCoordinateReferenceSystem,
    QgsEditFormConfig,
    QgsEditorWidgetSetup,
    QgsFeature,
    QgsFeatureRenderer,
    QgsGeometry,
    QgsVectorLayer,
)

from ..geojson import to_geojson, to_geometry
from ..service import Json
from .reviewer import Edit

_FIELDS = {
    "id": "string",
    "review": "string",
    "review_outdated": "integer",
    "confidence": "double",
    "osm_status": "string",
    "change": "string",
    "name": "string",
    "image_date": "string",
}
_REVIEW = list(_FIELDS).index("review")
_VERBS = {"accepted": "accept", "rejected": "reject"}


@dataclass(frozen=True)
class SavedEdit:
    edit: Edit
    # Makes the same edit in the layer again.
    redo: Callable[[], object]


class ReviewLayer:
    def __init__(self, kind: str, crs: QgsCoordinateReferenceSystem, renderer: QgsFeatureRenderer) -> None:
        self.kind = kind
        fields = "&".join(f"field={name}:{type_}" for name, type_ in _FIELDS.items())
        shape = "Polygon" if kind == "building" else "LineString"
        self.layer = QgsVectorLayer(f"{shape}?crs=EPSG:4326&index=yes&{fields}", f"Review: {kind}s", "memory")
        self.layer.setCrs(crs)
        self.layer.setRenderer(renderer)
        self.layer.setCustomProperty("skipMemoryLayersCheck", 1)  # the service has all that it holds
        verdicts = [{name: name} for name in _VERBS]
        self.layer.setEditorWidgetSetup(_REVIEW, QgsEditorWidgetSetup("ValueMap", {"map": verdicts}))
        form = self.layer.editFormConfig()
        form.setSuppress(QgsEditFormConfig.FeatureFormSuppress.SuppressOn)
        for index in range(len(_FIELDS)):
            form.setReadOnly(index, index != _REVIEW)
        self.layer.setEditFormConfig(form)
        # As the service gave them, by QGIS's feature id.
        self.features: dict[int, Json] = {}

    def show(self, features: Mapping[str, Json]) -> None:
        """Hold these features. Under edits that are not saved, none is removed or replaced."""
        wanted = {
            name: found for name, found in features.items() if found["properties"]["class"] == self.kind
        }
        provider, is_edited = self.layer.dataProvider(), self.layer.undoStack().count() > 0
        stale = [fid for fid, held in self.features.items() if wanted.get(_id_of(held)) != held]
        if stale and not is_edited:
            self.layer.deselect(stale)
            provider.deleteFeatures(stale)
            for fid in stale:
                del self.features[fid]
        held_ids = {_id_of(held) for held in self.features.values()}
        missing = [found for name, found in wanted.items() if name not in held_ids]
        _, added = provider.addFeatures([self._row(found) for found in missing])
        self.features.update((row.id(), found) for row, found in zip(added, missing))
        if stale or missing:
            self.layer.updateExtents()
            self.layer.dataChanged.emit()  # for snapping and the attribute table
            self.layer.triggerRepaint()

    def reset(self) -> None:
        """After a save: drop what the user drew, and put the service's features back."""
        held = {_id_of(feature): feature for feature in self.features.values()}
        self.layer.removeSelection()
        self.layer.dataProvider().truncate()
        self.features = {}
        self.show(held)

    def unsaved_edits(self) -> list[SavedEdit]:
        """Rejects come first, so that shapes which replace a feature are not rejected with its ground."""
        buffer = self.layer.editBuffer()
        verbs = {
            fid: _VERBS.get(str(new.get(_REVIEW))) for fid, new in buffer.changedAttributeValues().items()
        }
        verbs.update(dict.fromkeys(buffer.deletedFeatureIds(), "reject"))
        shapes = {
            fid: shape for fid, shape in buffer.changedGeometries().items() if verbs.get(fid) != "reject"
        }
        verbs.update({fid: "reject" for fid, shape in shapes.items() if shape.isEmpty()})
        shapes = {fid: shape for fid, shape in shapes.items() if not shape.isEmpty()}
        drawn = [row.geometry() for row in buffer.addedFeatures().values() if row.hasGeometry()]
        return [
            *(self._judged(fid, verb) for fid, verb in verbs.items() if verb and fid not in shapes),
            *(self._reshaped(fid, shape) for fid, shape in shapes.items()),
            *map(self._drawn, drawn),
        ]

    def _judged(self, fid: int, verb: str) -> SavedEdit:
        feature = self.features[fid]
        return SavedEdit(
            Edit(verb, {"ids": [_id_of(feature)]}),
            lambda: self.layer.changeAttributeValue(self._fid_of(feature), _REVIEW, f"{verb}ed"),
        )

    def _reshaped(self, fid: int, shape: QgsGeometry) -> SavedEdit:
        feature, shape = self.features[fid], _plain(shape)
        return SavedEdit(
            Edit("reshape", {"id": _id_of(feature), "geometry": to_geojson(shape)}),
            lambda: self.layer.changeGeometry(self._fid_of(feature), shape),
        )

    def _drawn(self, shape: QgsGeometry) -> SavedEdit:
        row = QgsFeature(self.layer.fields())
        row.setGeometry(_plain(shape))
        return SavedEdit(
            Edit("draw", {"geometry": to_geojson(row.geometry())}), lambda: self.layer.addFeature(row)
        )

    def _fid_of(self, feature: Json) -> int:
        return next(fid for fid, held in self.features.items() if _id_of(held) == _id_of(feature))

    def _row(self, feature: Json) -> QgsFeature:
        row, given = QgsFeature(self.layer.fields()), feature["properties"]
        values = {**given, "review_outdated": int(bool(given.get("review_outdated")))}
        row.setAttributes([values.get(name) for name in _FIELDS])
        row.setGeometry(to_geometry(feature["geometry"]))
        return row


def _id_of(feature: Json) -> str:
    return str(feature["properties"]["id"])


def _plain(shape: QgsGeometry) -> QgsGeometry:
    """A pasted shape may have heights or curves, or be a multipolygon of one part."""
    plain = QgsGeometry(shape.constGet().segmentize())
    plain.get().dropZValue()
    plain.get().dropMValue()
    if plain.isMultipart() and plain.constGet().partCount() == 1:
        plain.convertToSingleType()
    return plain
