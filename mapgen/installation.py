"""Which distribution is installed: `mapgen`, or `mapgen-lite`, which is the same code without torch."""

from functools import cache
from importlib import metadata, util

from mapgen.errors import InputError


@cache
def version() -> str:
    try:
        return metadata.version("mapgen")
    except metadata.PackageNotFoundError:
        return metadata.version("mapgen-lite")


def has_torch() -> bool:
    return all(map(util.find_spec, ("torch", "timm", "segmentation_models_pytorch", "onnx")))


def require_torch(what: str) -> None:
    if not has_torch():
        raise InputError(
            f"{what} needs torch, which mapgen-lite leaves out. To add it, run "
            "`pip uninstall mapgen-lite`, and then `pip install .` in mapgen's source folder."
        )
