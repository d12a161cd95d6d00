"""Saving a job's imagery and OSM, for compute nodes without a network."""

import logging
import re
import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import shapely
import yaml
from shapely import Geometry

from mapgen.config.recipe import Recipe
from mapgen.errors import InputError, OutputError, SourceError
from mapgen.geo.vectors import split_spec
from mapgen.imagery.dates import date_sidecar
from mapgen.imagery.discover import is_http, is_url
from mapgen.imagery.files import check_download
from mapgen.imagery.image import Image
from mapgen.imagery.mosaic import Mosaic
from mapgen.model.folder import load_model
from mapgen.pipeline.fetch_services import save_services
from mapgen.pipeline.imagery import open_imagery
from mapgen.pipeline.osm import AUTO, download_osm
from mapgen.progress import track
from mapgen.sources.download import Downloader
from mapgen.sources.scene_files import SceneFile
from mapgen.sources.service_urls import service_kind
from mapgen.sources.tokens import signer_for
from mapgen.store.files import atomic, fingerprint, write_text
from mapgen.store.lock import lock_folder

_SIZE_REQUESTS = 8

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FetchResult:
    folder: Path
    # Names the saved files and the area: `mapgen run RECIPE --out DIR` then needs no network.
    recipe: Path
    imagery: list[Path]
    osm: list[Path]
    # The imagery that this call downloaded. What an earlier call saved is not fetched again.
    downloaded_bytes: int
    # A sentence for each scene that could not be saved. The recipe is written only when there is none.
    failures: list[str]

    def describe(self) -> str:
        saved = (
            f"{self.folder} holds {len(self.imagery):,} scenes and {len(self.osm)} OSM files "
            f"({self.downloaded_bytes / 1e6:,.1f} MB of imagery were downloaded now)."
        )
        return saved if self.failures else f"{saved}\nWithout a network: mapgen run {self.recipe} --out DIR"


def fetch_inputs(recipe: Recipe) -> FetchResult:
    """Save whole scenes to OUT/imagery and OSM to OUT/osm. Local files stay where they are."""
    if recipe.out is None:
        raise InputError("Nothing says where to save the downloads. Give --out.")
    folder = recipe.out
    own_labels = [_absolute(spec) for spec in recipe.osm if spec != AUTO]
    if recipe.bands and len(set(map(bool, map(service_kind, recipe.imagery)))) > 1:
        raise InputError("A service is saved as RGB, and files as they are. With `bands`, fetch them apart.")
    mosaic = open_imagery(recipe)
    downloader = Downloader(recipe.sources, None if recipe.imagery else signer_for(recipe.sources))
    with closing(mosaic), lock_folder(folder):
        downloads, failures = _prepare(mosaic, downloader, folder / "imagery")
        missing_bytes = _require_space(list(downloads.values()), folder)
        osm = (
            _save_osm(recipe, mosaic.footprint, folder / "osm")
            if AUTO in recipe.osm or not recipe.osm
            else []
        )
        failures += _save_scenes(downloads, downloader)
        saved = [download.path for download in downloads.values() if download.done]
        if mosaic.services:
            resolution_m = load_model(recipe.model).card.resolution_m
            rendered, refusals = save_services(mosaic, folder / "imagery", resolution_m=resolution_m)
            saved, failures = saved + rendered, failures + refusals
        if not failures:
            _write_recipe(recipe, mosaic, folder, saved, [*own_labels, *(f"osm/{path.name}" for path in osm)])
    missing_bytes -= sum(download.missing_bytes for download in downloads.values())
    missing_bytes += sum(
        source.tiles.downloaded_bytes for source in {own[0] for own in mosaic.services.values()}
    )
    return FetchResult(folder, folder / "recipe.yaml", saved, osm, missing_bytes, failures)


def _absolute(spec: str) -> str:
    path, layer = split_spec(spec)
    return f"{path.absolute()}:{layer}" if layer else str(path.absolute())


def _prepare(
    mosaic: Mosaic, downloader: Downloader, folder: Path
) -> tuple[dict[Image, SceneFile], list[str]]:
    remote = [image for image in mosaic.images if is_url(image.uri) and image not in mosaic.services]
    for image in remote:
        if not is_http(image.uri):
            raise InputError(f"fetch saves only HTTP URLs. Copy {image.uri} with its cloud's own client.")
    failures = [f"Cannot use {uri}: {reason}" for uri, reason in mosaic.unreadable]
    downloads: dict[Image, SceneFile] = {}
    pool = ThreadPoolExecutor(_SIZE_REQUESTS)
    try:
        names = zip(remote, _file_names(remote), strict=True)
        asked = {
            image: pool.submit(SceneFile.ask, downloader, image.location, folder / name)
            for image, name in names
        }
        with track("Asking for sizes", len(remote)) as update:
            for done, (image, answer) in enumerate(asked.items(), 1):
                try:
                    downloads[image] = answer.result()
                except SourceError as error:
                    failures.append(str(error))
                update(done)
    finally:
        pool.shutdown(cancel_futures=True)  # so that Ctrl-C does not wait for thousands of requests
    return downloads, failures


def _file_names(images: list[Image]) -> list[str]:
    """A file's stem is its image's id, unless that is unsafe in a path on some system."""
    counts = Counter(image.id.lower() for image in images)
    names = []
    for image in images:
        stem = re.sub(r"^\.|[^\w.-]", "_", image.id, flags=re.ASCII)[:150]
        if stem != image.id or counts[image.id.lower()] > 1:
            stem += f"_{fingerprint(image.id)[:8]}"
        names.append(stem + (".jp2" if PurePosixPath(image.uri).suffix.lower() == ".jp2" else ".tif"))
    return names


def _require_space(downloads: list[SceneFile], folder: Path) -> int:
    needed, free = sum(download.missing_bytes for download in downloads), shutil.disk_usage(folder).free
    if needed > free:
        raise OutputError(
            f"The imagery needs {needed / 1e9:,.1f} GB more, and {folder} has {free / 1e9:,.1f} GB free. "
            "Free space, give another --out, or fetch a smaller area."
        )
    log.info("Fetching %.2f GB of %d scenes.", needed / 1e9, len(downloads))
    return needed


def _save_osm(recipe: Recipe, ground: Geometry, folder: Path) -> list[Path]:
    saved = []
    for cached in download_osm(ground, recipe.sources, rules=recipe.labels):
        with atomic(folder / cached.name) as draft:
            shutil.copyfile(cached, draft)
        saved.append(folder / cached.name)
    return saved


def _save_scenes(downloads: dict[Image, SceneFile], downloader: Downloader) -> list[str]:
    failures, before = [], 0
    with track(
        "Downloading imagery (MB)", sum(each.size_bytes for each in downloads.values()) // 10**6
    ) as update:

        def report(received: int) -> None:
            update((before + received) // 10**6)

        for image, download in downloads.items():
            try:
                if not download.done:
                    download.path.parent.mkdir(exist_ok=True)
                    download.download(downloader, report)
                    _keep(image, download)
            except SourceError as error:
                failures.append(str(error))
            before += download.size_bytes
    return failures


def _keep(image: Image, download: SceneFile) -> None:
    if fault := check_download(download.part):
        download.part.unlink(missing_ok=True)
        raise SourceError(f"Cannot use {image.uri}: {fault}")
    if image.date:
        write_text(*date_sidecar(download.path, image.date))
    download.finish()


def _write_recipe(recipe: Recipe, mosaic: Mosaic, folder: Path, saved: list[Path], osm: list[str]) -> None:
    imagery = [f"imagery/{path.name}" for path in saved]
    # Scenes of an earlier fetch, perhaps of another year, must not be mapped with these.
    if saved and set(saved) == {*(folder / "imagery").glob("*.tif"), *(folder / "imagery").glob("*.jp2")}:
        imagery = ["imagery"]
    imagery += [image.uri for image in mosaic.images if not is_url(image.uri)]
    replaced = {"imagery", "area", "place", "year", "osm", "out", "sources"}
    table = recipe.model_dump(mode="json", exclude_unset=True, exclude=replaced)
    if recipe.sources.stretch is not None:
        table["sources"] = {"stretch": recipe.sources.stretch}
    if mosaic.services and len(mosaic.services) == len(mosaic.images):
        # The saved pixels are red, green and blue already, and a service's are never stretched.
        table |= {"sources": {"stretch": False}}
        table.pop("bands", None)
    if recipe.model:
        table["model"] = str(recipe.model.absolute())
    if recipe.area or recipe.place:
        write_text(folder / "area.geojson", shapely.to_geojson(mosaic.area))
        table["area"] = "area.geojson"
    text = yaml.safe_dump({"imagery": imagery, "osm": osm} | table, sort_keys=False, allow_unicode=True)
    write_text(folder / "recipe.yaml", text)
