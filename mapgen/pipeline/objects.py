"""Arguments that are Python objects: arrays, open datasets, GeoDataFrames and shapely geometry.

Each is saved as a file under a name made from its content. So every stage, worker and later command reads it
as it reads any file, and the same call resumes.
"""

import re
import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial, wraps
from os import PathLike, fspath
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, ParamSpec, TypeAlias, TypeVar, cast

from mapgen.config.loading import load_recipe
from mapgen.config.recipe import Recipe
from mapgen.errors import InputError, OutputError
from mapgen.store.schema import INPUTS_FOLDER

if TYPE_CHECKING:
    from affine import Affine
    from geopandas import GeoDataFrame, GeoSeries
    from numpy.typing import NDArray
    from rasterio.io import DatasetReaderBase
    from shapely import Geometry
    from xarray import DataArray, Dataset

Raster: TypeAlias = "str | Path | NDArray[Any] | DatasetReaderBase | DataArray | Dataset"
Rasters: TypeAlias = "Raster | Sequence[Raster]"
Shapes: TypeAlias = "str | Path | GeoDataFrame | GeoSeries | Geometry | Sequence[Geometry]"
Labels: TypeAlias = "Shapes | Sequence[Shapes]"
Transform: TypeAlias = "Affine"

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# The part of an output folder that keeps them.

_RASTERS = ("imagery", "unlabelled")
# By argument, the name of its file.
_SHAPES = {"osm": "labels", "area": "area", "reference": "reference", "ignore": "ignore"}
_PLACE = ("transform", "crs")
_DIGEST = re.compile("[0-9a-f]{16}")


def in_output_folder(arguments: Mapping[str, object]) -> dict[str, object]:
    """The arguments of a job, with its objects saved beside its results."""
    if not _has_objects(arguments):
        return as_files(arguments, Path())
    source = cast(Recipe | str | Path | None, arguments.get("recipe"))
    if "out" not in arguments:  # a plan
        return as_files(arguments, Path(_scratch().name))
    out = load_recipe(source, {"out": arguments["out"]}).out
    if out is None:
        raise InputError(
            "Nothing says where the results go. Give `out`, or map without a folder: "
            "`mapgen.load_model().predict(...)`."
        )
    if out.is_file():
        raise InputError(f"{out} is a file. Give a folder as `out`.")
    saved = as_files(arguments, out / INPUTS_FOLDER)
    _remove_unused(out, str(saved))
    return saved


def takes_objects(command: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """For a command that is done with its inputs when it returns. Its keyword arguments arrive as paths."""

    @wraps(command)
    def with_files(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        with TemporaryDirectory(prefix="mapgen-", ignore_cleanup_errors=True) as scratch:
            options.update(as_files(options, Path(scratch)))
            return command(*arguments, **options)

    return with_files


def as_files(arguments: Mapping[str, object], folder: Path) -> dict[str, object]:
    """The arguments with paths in place of objects, and without `transform` and `crs`."""
    result = {name: value for name, value in arguments.items() if name not in _PLACE}
    if hasattr(box := result.get("bbox"), "tolist"):  # such as a GeoDataFrame's total_bounds
        result["bbox"] = box.tolist()
    place = {name: arguments.get(name) for name in _PLACE}
    if any(value is not None for value in place.values()):
        _check_place(_listed(arguments.get("imagery")))
    for name in (*_RASTERS, *_SHAPES):
        if _is_plain(value := arguments.get(name)):
            continue
        if name in _RASTERS:
            items = enumerate(_listed(value), 1)
            result[name] = [_raster_file(item, folder, name, number, place) for number, item in items]
        else:
            result[name] = _shapes_file(value, folder, name)
    return result


def _has_objects(arguments: Mapping[str, object]) -> bool:
    return not all(_is_plain(arguments.get(name)) for name in (*_RASTERS, *_SHAPES))


def _is_plain(value: object) -> bool:
    return all(item is None or isinstance(item, str | Path) for item in _listed(value))


def _listed(value: object) -> Sequence[object]:
    return value if isinstance(value, list | tuple) else [value]


def _check_place(imagery: Sequence[object]) -> None:
    if len(imagery) != 1 or not hasattr(imagery[0], "__array__"):
        raise InputError("`transform` and `crs` say where one array lies. Leave them out for other imagery.")


def _raster_file(raster: object, folder: Path, argument: str, number: int, place: dict[str, Any]) -> str:
    from mapgen.formats.arrays import file_behind, is_raster, save_raster  # slow, and seldom needed

    if isinstance(raster, str | PathLike):
        return str(fspath(raster))
    if not is_raster(raster):
        raise InputError(
            f"`{argument}` cannot be a {type(raster).__name__}. "
            "Give a path, a rasterio dataset, an xarray array or a numpy array, or a list of them."
        )
    name = "array.tif" if number == 1 else f"array_{number}.tif"
    return file_behind(raster) or _saved(folder, name, partial(save_raster, raster, **place))


def _shapes_file(shapes: object, folder: Path, argument: str) -> str | list[str]:
    from mapgen.formats.shapes import is_shapes, save_shapes

    if isinstance(shapes, str | PathLike):
        return str(fspath(shapes))
    if is_shapes(shapes):
        return _saved(folder, f"{_SHAPES[argument]}.geojson", partial(save_shapes, shapes, argument=argument))
    if argument == "osm" and isinstance(shapes, list | tuple):
        return [path for item in shapes for path in map(str, _listed(_shapes_file(item, folder, argument)))]
    raise InputError(
        f"`{argument}` cannot be a {type(shapes).__name__}. Give a path, a GeoDataFrame or shapely geometry."
    )


def _saved(folder: Path, name: str, save: Callable[[Path], None]) -> str:
    from mapgen.store.checksums import checksum

    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".draft-", dir=folder) as scratch:
        save(draft := Path(scratch, name))
        path = folder / checksum(draft)[:16] / name
        if not path.is_file():  # a file that is written again counts as other imagery
            path.parent.mkdir(exist_ok=True)
            draft.replace(path)
    return str(path)


def _remove_unused(out: Path, in_use: str) -> None:
    """Keep the objects of this call, and of the result that the folder still holds."""
    from mapgen.store.lock import lock_folder
    from mapgen.store.schema import RUN_FILE

    if not (out / RUN_FILE).is_file():
        return
    with suppress(OutputError), lock_folder(out):  # another job may be reading them
        in_use += (out / RUN_FILE).read_text(encoding="utf-8", errors="replace")
        for saved in (out / INPUTS_FOLDER).glob("*"):
            if _DIGEST.fullmatch(saved.name) and saved.name not in in_use:
                shutil.rmtree(saved, ignore_errors=True)


@cache
def _scratch() -> TemporaryDirectory[str]:
    """It lasts as long as the process."""
    return TemporaryDirectory(prefix="mapgen-", ignore_cleanup_errors=True)
