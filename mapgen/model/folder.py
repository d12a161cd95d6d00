"""A model folder: safetensors weights, a JSON card that describes them, and their exports."""

import hashlib
import json
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
from pydantic import ValidationError

from mapgen.config.training import SHIPPED_MODELS
from mapgen.errors import InputError
from mapgen.model.card import FORMAT_VERSION, ModelCard
from mapgen.model.exports import EXPORT_FILES, Exports, read_exports
from mapgen.store.files import atomic

CARD_FILE = "model.json"
WEIGHTS_FILE = "weights.safetensors"

# The bits that are all set in an infinity or a NaN. numpy has no bfloat16, so floats are read as integers.
_EXPONENT_BITS: dict[str, np.unsignedinteger[Any]] = {
    "F16": np.uint16(0x7C00),
    "BF16": np.uint16(0x7F80),
    "F32": np.uint32(0xFF << 23),
    "F64": np.uint64(0x7FF << 52),
}


@dataclass(frozen=True)
class Model:
    card: ModelCard
    # The contents of the weights file.
    weights: bytes = field(repr=False)
    # Where it was read from, for messages.
    folder: Path = field(default=Path(), compare=False)
    # Training adds them at its end. Without them, only torch can run the model.
    exports: Exports | None = field(default=None, compare=False)

    def with_card(self, **changes: object) -> "Model":
        return replace(self, card=self.card.model_copy(update=changes))

    def files(self) -> dict[str, bytes]:
        """The contents of the model's folder, by file name."""
        return self._own_files() | (self.exports.files(self.weights) if self.exports else {})

    def save(self, folder: Path) -> None:
        """Write all files before any takes an earlier one's place."""
        files = self.files()
        with ExitStack() as drafts:
            for name, content in files.items():
                drafts.enter_context(atomic(folder / name)).write_bytes(content)
        for name in set(EXPORT_FILES) - files.keys():
            (folder / name).unlink(missing_ok=True)

    def fingerprint(self, *, with_exports: bool = False) -> str:
        files = self.files() if with_exports else self._own_files()
        return hashlib.sha256(b"".join(files.values())).hexdigest()[:16]

    def _own_files(self) -> dict[str, bytes]:
        # The card's text identifies its model, as in accuracy.json, so a key that it never had must not show.
        unused = None if self.card.architecture.adapted_blocks else {"architecture": {"adapted_blocks"}}
        text = self.card.model_dump_json(indent=2, exclude=unused)
        return {WEIGHTS_FILE: self.weights, CARD_FILE: text.encode() + b"\n"}


def load_model(source: str | Path | None) -> Model:
    """Open a model folder, an output folder that holds one, `small`, `large`, or with None the default."""
    folder = _folder_of(source)
    card = _read_card(folder / CARD_FILE)
    try:
        weights = (folder / WEIGHTS_FILE).read_bytes()
        tensors = dict(safetensors.deserialize(weights))
    except (OSError, safetensors.SafetensorError) as error:
        raise wrong_weights(folder) from error
    for tensor in tensors.values():
        bits = _EXPONENT_BITS.get(tensor["dtype"])
        if bits is not None and (np.frombuffer(tensor["data"], bits.dtype) & bits == bits).any():
            raise InputError(
                f"{folder / WEIGHTS_FILE} holds weights that are not numbers. Train the model again."
            )
    if card.format_version == 1:
        card = _from_format_1(card, list(tensors))
    return Model(card, weights, folder, read_exports(folder, weights))


def wrong_weights(folder: Path) -> InputError:
    return InputError(
        f"{folder / WEIGHTS_FILE} is missing, damaged or not the network that {CARD_FILE} describes. "
        "Copy the whole model folder again."
    )


def _folder_of(source: str | Path | None) -> Path:
    shipped = Path(str(resources.files("mapgen.models")))
    if source is None:
        return shipped
    # A user's own folder of that name comes before a shipped model.
    for folder in (Path(source), Path(source, "model")):
        if (folder / CARD_FILE).is_file():
            return folder
    return shipped / source if str(source) in SHIPPED_MODELS else Path(source)


def _from_format_1(card: ModelCard, weight_names: list[str]) -> ModelCard:
    """Format 1 built no more blocks than the encoder has, whatever the card said. The weights tell."""
    architecture = card.architecture
    if architecture.name == "lean":
        built = [
            len({name.split(".")[2] for name in weight_names if name.startswith(f"stages.{stage}.")})
            for stage in range(3)
        ]
        blocks = tuple(max(1, min(pair)) for pair in zip(architecture.blocks, built, strict=True))
        architecture = architecture.model_copy(update={"blocks": blocks})
    return card.model_copy(update={"format_version": FORMAT_VERSION, "architecture": architecture})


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
