"""`POST /v1/predict`. An upload is pixels and nothing else, and is measured before it is decoded."""

import os
import re
import shutil
from contextlib import closing, suppress
from pathlib import Path, PureWindowsPath
from tempfile import TemporaryDirectory
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Request, Response
from starlette.datastructures import UploadFile

from mapgen.batch.threads import map_on_threads
from mapgen.errors import InputError, LimitError, MapgenError, SourceError
from mapgen.imagery.mosaic import Mosaic, open_mosaic
from mapgen.model.card import ModelCard
from mapgen.service.encoding import GEOJSON_TYPE, feature_collection
from mapgen.service.error_replies import error_responses
from mapgen.service.imagery_tiles import whole_picture
from mapgen.service.schemas import FEATURE_COLLECTION, UPLOAD_FORM
from mapgen.service.state import Service
from mapgen.stitch.sweep import stitch_results

_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# A file may have this many times the pixels that it may have after resampling: 15 cm against 60 cm.
_DECODED_RATIO = 16
_MAX_NAME_BYTES = 200


def upload_routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/v1", tags=["predict"])

    # The form is parsed here, because FastAPI would read all of it before it checked the token or the queue.
    @router.post(
        "/predict",
        response_class=Response,
        responses={200: {"content": {GEOJSON_TYPE: {"schema": FEATURE_COLLECTION}}}}
        | error_responses(400, 403, 408, 413, 422, 503),
        openapi_extra={
            "requestBody": {"required": True, "content": {"multipart/form-data": {"schema": UPLOAD_FORM}}}
        },
    )
    async def predict(
        request: Request,
        picture: Annotated[bool, Query(description="Add the file's `bbox`, and a `picture` of it.")] = False,
    ) -> Response:
        """The buildings and roads of a GeoTIFF, as `mapgen predict` writes them."""
        service.receiver.check_size(int(request.headers.get("Content-Length", 0)))
        with suppress(MapgenError):  # an upload needs no served file, and the last model will do
            await service.content.current()
        if service.uploads.is_full:
            await service.receiver.displace_slowest()
        with service.uploads.reserve():
            form = await service.receiver.read_form(request)
            try:
                upload = form.get("image")
                if not isinstance(upload, UploadFile):
                    raise HTTPException(422, "Send a GeoTIFF as a file in the multipart field `image`.")
                body = await service.uploads.run(request, lambda: _map_upload(service, upload, picture))
            finally:
                await form.close()
        return Response(body, media_type=GEOJSON_TYPE)

    return router


def _map_upload(service: Service, upload: UploadFile, with_picture: bool) -> bytes:
    name, mapper = _file_name(upload.filename), service.content.latest.mapper
    if upload.file.read(4) not in _TIFF_SIGNATURES:
        raise HTTPException(422, f"{name} is not a GeoTIFF. Convert it with `gdal_translate -of GTiff`.")
    upload.file.seek(0)
    with TemporaryDirectory(prefix="mapgen-") as folder:
        path = Path(folder) / name
        with path.open("wb") as file:
            shutil.copyfileobj(upload.file, file)
        try:
            mosaic = open_mosaic([path], bands=service.bands, drivers=["GTiff"], settings=service.sources)
            with closing(mosaic):
                _check_pixels(
                    mosaic, mapper.predictor.card, name=name, max_mpx=service.settings.max_upload_mpx
                )
                members = _picture_members(mosaic) if with_picture else {}
                with closing(
                    map_on_threads(mapper, mosaic, mapper.cells(mosaic), raise_errors=True)
                ) as cells:
                    return feature_collection(stitch_results(mapper, mosaic, cells), **members)
        except (InputError, SourceError) as error:
            detail = str(error).replace(folder + os.sep, "")
            raise HTTPException(413 if isinstance(error, LimitError) else 422, detail) from error


def _picture_members(mosaic: Mosaic) -> dict[str, object]:
    picture = whole_picture(mosaic)
    return {"bbox": mosaic.footprint.bounds, "picture": picture and {"url": picture[0], "bbox": picture[1]}}


def _file_name(given: str | None) -> str:
    """The client's own name where every system allows it, because it gives `image_id` and maybe the date."""
    name = re.sub(r'[\x00-\x1f<>:"|?*\ud800-\udfff]', "_", PureWindowsPath(given or "").name).rstrip(". ")
    is_device = re.fullmatch(r"(con|prn|aux|nul|com\d|lpt\d) *(\..*)?", name, re.IGNORECASE)
    return name if name and not is_device and len(name.encode()) <= _MAX_NAME_BYTES else "upload.tif"


def _check_pixels(mosaic: Mosaic, card: ModelCard, *, name: str, max_mpx: float) -> None:
    """Count what the network would be given, which for a thin slanted strip is more than its own pixels."""
    decoded_per_px = (card.resolution_m / mosaic.images[0].resolution_m) ** 2
    mpx = 0.0
    for cell in mosaic.cells(card.resolution_m, card.window_px):
        if extent := mosaic.extent(cell):
            mpx += extent.width * extent.height / 1e6
        if mpx > max_mpx:
            raise LimitError(
                f"{name} has over {max_mpx:g} million pixels at the model's {card.resolution_m:g} m, "
                "the limit. Cut it into tiles."
            )
        if mpx * decoded_per_px > max_mpx * _DECODED_RATIO:
            raise LimitError(
                f"{name} has over {max_mpx * _DECODED_RATIO:g} million pixels, the limit. "
                f"Resample it to {card.resolution_m:g} m."
            )
