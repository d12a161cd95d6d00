"""`POST /v1/predict`. An upload is pixels and nothing else, and is measured before it is decoded."""

import asyncio
import os
import re
import shutil
from contextlib import closing
from pathlib import Path, PureWindowsPath
from tempfile import TemporaryDirectory

from fastapi import APIRouter, HTTPException, Request, Response
from starlette.datastructures import UploadFile
from starlette.types import Message, Receive

from mapgen.config.service import ServiceSettings
from mapgen.errors import InputError, LimitError, SourceError
from mapgen.imagery.mosaic import Mosaic, open_mosaic
from mapgen.model.card import ModelCard
from mapgen.service.encoding import GEOJSON_TYPE, feature_collection
from mapgen.service.error_replies import error_responses
from mapgen.service.schemas import FEATURE_COLLECTION, UPLOAD_FORM
from mapgen.service.state import Service
from mapgen.stitch.sweep import map_mosaic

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
    async def predict(request: Request) -> Response:
        """The buildings and roads of a GeoTIFF, as `mapgen predict` writes them."""
        bounded = Request(request.scope, _bounded(request, service.settings))
        with service.uploads.reserve():
            async with bounded.form(max_files=1, max_fields=16) as form:
                upload = form.get("image")
                if not isinstance(upload, UploadFile):
                    raise HTTPException(422, "Send a GeoTIFF as a file in the multipart field `image`.")
                body = await service.uploads.run(request, lambda: _map_upload(service, upload))
        return Response(body, media_type=GEOJSON_TYPE)

    return router


def _bounded(request: Request, settings: ServiceSettings) -> Receive:
    """The body, unless it is too long or stalls, and so would hold its place in the queue for ever."""
    received = 0

    def check(size: int) -> None:
        if size > settings.max_upload_mb * 10**6:
            detail = f"The upload is over {settings.max_upload_mb:g} MB, the limit. Cut it into tiles."
            raise HTTPException(413, detail)

    async def receive() -> Message:
        nonlocal received
        try:
            message = await asyncio.wait_for(request.receive(), settings.upload_idle_s)
        except TimeoutError:
            detail = f"The upload stalled for {settings.upload_idle_s:g} s. Send it again."
            raise HTTPException(408, detail, {"Connection": "close"}) from None
        received += len(message.get("body", b""))
        check(received)
        return message

    check(int(request.headers.get("Content-Length", 0)))
    return receive


def _map_upload(service: Service, upload: UploadFile) -> bytes:
    name = _file_name(upload.filename)
    if upload.file.read(4) not in _TIFF_SIGNATURES:
        raise HTTPException(422, f"{name} is not a GeoTIFF. Convert it with `gdal_translate -of GTiff`.")
    upload.file.seek(0)
    with TemporaryDirectory(prefix="mapgen-") as folder:
        path = Path(folder) / name
        with path.open("wb") as file:
            shutil.copyfileobj(upload.file, file)
        try:
            with closing(open_mosaic([path], bands=service.bands, drivers=["GTiff"])) as mosaic:
                _check_pixels(mosaic, service.card, name=name, max_mpx=service.settings.max_upload_mpx)
                return feature_collection(map_mosaic(service.mapper, mosaic))
        except (InputError, SourceError) as error:
            detail = str(error).replace(folder + os.sep, "")
            raise HTTPException(413 if isinstance(error, LimitError) else 422, detail) from error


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
