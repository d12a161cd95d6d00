"""A model's ONNX graphs, which map without torch, and `exports.json`, which ties them to their weights."""

import hashlib
import logging
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from mapgen.errors import InputError

FORMAT_VERSION = 1
MANIFEST_FILE = "exports.json"
# The float32 graph holds no weights: it refers to those in the model's safetensors file.
FLOAT32_FILE, INT8_FILE, SCREEN_FILE = "model.onnx", "model.int8.onnx", "screen.onnx"
EXPORT_FILES = (FLOAT32_FILE, INT8_FILE, SCREEN_FILE, MANIFEST_FILE)

# The screen answers for squares of this side.
SCREEN_BLOCK_PX = 16

log = logging.getLogger(__name__)


class _Versioned(BaseModel):
    format_version: int = FORMAT_VERSION


class _Manifest(_Versioned):
    weights_sha256: str
    graphs_sha256: dict[str, str]
    screen_threshold: float = Field(0.0, ge=0, le=1)


@dataclass(frozen=True)
class Exports:
    """Each graph takes normalised (N, H, W, 3) pixels.

    The network's graphs give the heads' channels before their activations, as (N, C, H, W) or at half of that
    size. The screen's gives the probability that a block holds a building or a road.
    """

    # By file name. Only the float32 one is always there.
    graphs: dict[str, bytes] = field(repr=False)
    # Blocks whose probability is lower are empty ground.
    screen_threshold: float = 0.0

    def files(self, weights: bytes) -> dict[str, bytes]:
        manifest = _Manifest(
            weights_sha256=_sha256(weights),
            graphs_sha256={name: _sha256(graph) for name, graph in self.graphs.items()},
            screen_threshold=self.screen_threshold,
        )
        return self.graphs | {MANIFEST_FILE: manifest.model_dump_json(indent=2).encode() + b"\n"}


def read_exports(folder: Path, weights: bytes) -> Exports | None:
    """None if the folder has none, or only those that an earlier model left there."""
    path = folder / MANIFEST_FILE
    if not path.exists():
        return None
    try:
        text = path.read_bytes()
        if _Versioned.model_validate_json(text).format_version > FORMAT_VERSION:
            raise InputError(f"{path} was written by a newer mapgen. Upgrade mapgen.")
        manifest = _Manifest.model_validate_json(text)
    except (OSError, ValidationError) as error:
        raise _damaged(path) from error
    if manifest.weights_sha256 != _sha256(weights):
        log.warning("The ONNX files in %s are of other weights, so they are not used.", folder)
        return None
    graphs = {}
    for name in (FLOAT32_FILE, INT8_FILE, SCREEN_FILE):
        if name == FLOAT32_FILE or name in manifest.graphs_sha256:
            try:
                graphs[name] = (folder / name).read_bytes()
            except OSError as error:
                raise _damaged(folder / name) from error
            if _sha256(graphs[name]) != manifest.graphs_sha256.get(name):
                raise _damaged(folder / name)
    return Exports(graphs, manifest.screen_threshold)


def _damaged(path: Path) -> InputError:
    return InputError(
        f"{path} is missing or damaged. Copy the whole model folder again, "
        f"or delete {MANIFEST_FILE} there to map with torch."
    )


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
