"""Mapping on a running service, for computers without the program."""

from __future__ import annotations

import json
import re
from pathlib import Path
from tempfile import TemporaryDirectory

from osgeo import gdal
from qgis.core import (
    QgsCoordinateTransform,
    QgsGeometry,
    QgsProcessingFeedback,
    QgsProcessingOutputVectorLayer,
    QgsProcessingParameterDefinition,
    QgsProcessingParameterFolderDestination,
    QgsProcessingParameterRasterLayer,
    QgsProcessingParameterString,
    QgsRasterLayer,
    QgsRectangle,
)
from qgis.PyQt.QtCore import QFile, QIODevice, QTimer
from qgis.PyQt.QtNetwork import QHttpMultiPart, QHttpPart

from .. import settings
from ..datum import lonlat_for
from ..errors import PluginError
from ..geojson import to_geometry
from ..open_files import detached
from ..service import Json, Service
from . import parameters
from .base import Algorithm, Outputs
from .inputs import Inputs
from .results import ResultLayer

# Marks the files as this algorithm's, which it may replace.
_MEMBER = "mapgen_service"
_POLL_MS = 100


class MapOnService(Algorithm):
    """Uploads a raster file, or a part of it, to a running mapgen service, which finds its buildings and
    roads. This computer needs no mapgen.

    The service limits the size, by default to 300 megapixels. A token is set under Plugins > mapgen > Set Up.

    The result is two GeoJSON files. It cannot be resumed, compared or reviewed: for that, use “Map a raster
    layer”.
    """

    ID, TITLE = "maponservice", "Map a raster layer on a service"

    def parameters(self) -> list[QgsProcessingParameterDefinition]:
        return [
            QgsProcessingParameterRasterLayer("INPUT", "Imagery"),
            *parameters.area(),
            QgsProcessingParameterString("ADDRESS", "Address, if not the one that is set up", optional=True),
            QgsProcessingParameterFolderDestination("OUTPUT", "Output folder"),
        ]

    def outputs(self) -> list[object]:
        return [QgsProcessingOutputVectorLayer(name.upper(), name) for name in ("Buildings", "Roads")]

    def execute(self, inputs: Inputs) -> Outputs:
        if not (address := inputs.text("ADDRESS") or settings.read("service")):
            raise PluginError("Give the service's address, here or under Plugins > mapgen > Set Up.")
        service, folder = Service(address, settings.token_for(address)), inputs.folder("OUTPUT")
        files = {kind: folder / f"{kind}s.geojson" for kind in ("road", "building")}
        for path in files.values():
            _require_replaceable(path)
        about = service.get("tilejson.json")["mapgen"]
        layer = inputs.raster("INPUT")
        area = inputs.area_shape(layer.crs())
        with TemporaryDirectory() as scratch:
            image = _cut_out(layer, area, Path(scratch), about["max_upload_mb"], inputs.feedback)
            features = _upload(service, image, inputs.feedback)["features"]
        if area is not None:
            context = inputs.context.transformContext()
            area.transform(QgsCoordinateTransform(layer.crs(), lonlat_for(layer.crs()), context))
            features = [feature for feature in features if area.intersects(to_geometry(feature["geometry"]))]
        with detached(folder, inputs.context.project()):
            folder.mkdir(parents=True, exist_ok=True)
            for kind, path in files.items():
                found = [feature for feature in features if feature["properties"]["class"] == kind]
                collection = {_MEMBER: True, "type": "FeatureCollection", "features": found}
                path.write_text(json.dumps(collection), encoding="utf-8")
                inputs.feedback.pushInfo(f"{path.stem.capitalize()}: {len(found):,}")
                style = kind, about["colours"][kind]
                self.layers.append(
                    ResultLayer(path.stem.capitalize(), str(path), path.stem.upper(), style, True)
                )
        return {"OUTPUT": str(folder), **{layer.output: layer.source for layer in self.layers}}


def _require_replaceable(path: Path) -> None:
    if path.exists():
        with path.open("rb") as file:
            if not file.read(100).startswith(f'{{"{_MEMBER}"'.encode()):
                raise PluginError(f"{path} would be replaced. Choose another output folder.")


def _cut_out(
    layer: QgsRasterLayer,
    area: QgsGeometry | None,
    folder: Path,
    most_mb: float,
    feedback: QgsProcessingFeedback,
) -> Path:
    """The pixels around the area as a GeoTIFF, named as the source, whose name may hold its date."""
    if layer.providerType() != "gdal":
        raise PluginError(f"'{layer.name()}' is not a file. Save it as a GeoTIFF with Export > Save As.")
    box: QgsRectangle = layer.extent() if area is None else area.boundingBox().intersect(layer.extent())
    if box.isEmpty():
        raise PluginError(f"The area lies off '{layer.name()}'.")
    pixels = box.area() / (layer.rasterUnitsPerPixelX() * layer.rasterUnitsPerPixelY())
    # Photographs never pack to under a byte a pixel without loss.
    if pixels > most_mb * 1e6:
        raise PluginError(f"{pixels / 1e6:,.0f} megapixels are more than the service takes. Map a part.")
    stem = re.sub(r"[^\w.-]", "_", Path(layer.source().partition("?")[0]).stem, flags=re.ASCII)
    target = folder / f"{stem[:100]}.tif"

    def report(share: float, *_: object) -> bool:
        feedback.setProgress(100 * share)
        return not feedback.isCanceled()

    feedback.setProgressText("Cutting out the imagery")
    window = [box.xMinimum(), box.yMaximum(), box.xMaximum(), box.yMinimum()]
    try:
        is_written = bool(
            gdal.Translate(
                str(target),
                layer.source(),
                projWin=None if area is None else window,
                outputSRS=layer.crs().toWkt(),
                creationOptions=["COMPRESS=DEFLATE", "TILED=YES", "BIGTIFF=IF_SAFER"],
                callback=report,
            )
        )
    except RuntimeError:  # which GDAL raises or not, as other plugins have set it
        is_written = False
    if feedback.isCanceled():
        raise PluginError("Stopped.")
    if not is_written:
        raise PluginError(f"Cannot cut out '{layer.name()}': {gdal.GetLastErrorMsg()}")
    return target


def _upload(service: Service, image: Path, feedback: QgsProcessingFeedback) -> Json:
    file, part = QFile(str(image)), QHttpPart()
    file.open(QIODevice.OpenModeFlag.ReadOnly)
    part.setRawHeader(b"Content-Disposition", f'form-data; name="image"; filename="{image.name}"'.encode())
    part.setBodyDevice(file)
    form = QHttpMultiPart(QHttpMultiPart.ContentType.FormDataType)
    form.append(part)
    feedback.setProgressText(f"Uploading to {service.address}, which then maps it")
    reply = service.upload("predict", form)
    reply.uploadProgress.connect(lambda sent, total: feedback.setProgress(100 * sent / total if total else 0))
    watch = QTimer()
    watch.timeout.connect(lambda: service.abort() if feedback.isCanceled() else None)
    watch.start(_POLL_MS)
    try:
        return service.wait(reply)
    except PluginError:
        if feedback.isCanceled():
            raise PluginError("Stopped.") from None
        raise
    finally:
        watch.stop()
        file.close()
