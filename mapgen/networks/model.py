"""A model folder: safetensors weights, and a JSON card that describes them."""

import hashlib
import json
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

import safetensors.torch
import torch
from pydantic import ValidationError
from safetensors import SafetensorError
from torch import nn

from mapgen.errors import InputError
from mapgen.networks.card import FORMAT_VERSION, ModelCard
from mapgen.networks.unet import build_network
from mapgen.store.files import atomic

CARD_FILE = "model.json"
WEIGHTS_FILE = "weights.safetensors"


@dataclass(frozen=True)
class Model:
    card: ModelCard
    network: nn.Module

    def copy(self) -> "Model":
        return Model(self.card, deepcopy(self.network))

    def files(self) -> dict[str, bytes]:
        """The contents of the model's folder, by file name."""
        state = {name: value.cpu().contiguous() for name, value in self.network.state_dict().items()}
        return {
            WEIGHTS_FILE: safetensors.torch.save(state),
            CARD_FILE: self.card.model_dump_json(indent=2).encode() + b"\n",
        }

    def save(self, folder: Path) -> None:
        """Write both files before either takes an earlier one's place."""
        with ExitStack() as drafts:
            for name, content in self.files().items():
                drafts.enter_context(atomic(folder / name)).write_bytes(content)

    def fingerprint(self) -> str:
        return hashlib.sha256(b"".join(self.files().values())).hexdigest()[:16]


def load_model(folder: Path | None) -> Model:
    """Open a model folder, an output folder that holds one, or with None the shipped model."""
    if folder is None:
        folder = Path(str(resources.files("mapgen.models")))
    if not (folder / CARD_FILE).is_file() and (folder / "model" / CARD_FILE).is_file():
        folder = folder / "model"
    card = _read_card(folder / CARD_FILE)
    network = build_network(card.architecture)
    try:
        state = safetensors.torch.load((folder / WEIGHTS_FILE).read_bytes())
        network.load_state_dict(state)
    except (OSError, SafetensorError, RuntimeError) as error:
        raise InputError(
            f"{folder / WEIGHTS_FILE} is missing, damaged or not the network that {CARD_FILE} describes. "
            "Copy the whole model folder again."
        ) from error
    if not all(torch.isfinite(value).all() for value in state.values()):
        raise InputError(
            f"{folder / WEIGHTS_FILE} holds weights that are not numbers. Train the model again."
        )
    return Model(card, network.eval())


def _read_card(path: Path) -> ModelCard:
    try:
        fields = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(
            f"{path.parent} is not a model folder: it has no {CARD_FILE}. "
            "Give the model/ folder that `mapgen train` or `mapgen run` wrote."
        ) from error
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON ({error}). Copy the model folder again.") from error
    version = fields.get("format_version") if isinstance(fields, dict) else None
    if not isinstance(version, int):
        raise InputError(f"{path} has no format_version, so it is not a mapgen model. Give a model folder.")
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this mapgen reads up to {FORMAT_VERSION}. "
            "Upgrade mapgen."
        )
    try:
        return ModelCard.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        raise InputError(f"{path} is not a valid model card ({key}: {first['msg']}). Correct it.") from error
