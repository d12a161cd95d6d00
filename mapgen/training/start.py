"""The models that a recipe's training starts from."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from pydantic import ValidationError

from mapgen.config.architecture import Architecture
from mapgen.config.training import FRESH_STARTS, TrainingSettings
from mapgen.errors import InputError
from mapgen.model.card import ModelCard
from mapgen.model.folder import Model, load_model
from mapgen.model.heads import DIRECTION, REQUIRED_HEADS
from mapgen.networks.build import build_network, reshape_model, to_model
from mapgen.store.files import fingerprint
from mapgen.training.targets import DRAWN_HEADS

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StartingModels:
    # The model that is trained.
    start: Model
    # The one that it came from, before the recipe reshaped it. None for a fresh start.
    original: Model | None = None
    teacher: Model | None = None

    def fingerprint(self) -> str:
        return fingerprint(
            [model and model.fingerprint() for model in (self.start, self.original, self.teacher)]
        )


def starting_models(settings: TrainingSettings) -> StartingModels:
    if settings.unlabelled and not (settings.teacher and settings.distillation):
        raise InputError(
            "Unlabelled imagery needs a teacher to label it. Give --teacher, such as --teacher large."
        )
    original = None if settings.init in FRESH_STARTS else load_model(settings.init)
    teacher = load_model(settings.teacher) if settings.teacher else None
    with _seeded(settings.seed):
        start = _reshaped(original, settings) if original else fresh_model(settings)
    if teacher and teacher.card.resolution_m != start.card.resolution_m:
        raise InputError(
            f"The teacher works at {teacher.card.resolution_m} m and the model to train at "
            f"{start.card.resolution_m} m. Give a teacher of the same resolution."
        )
    if settings.feature_distillation and not (teacher and teacher.card.architecture.foundation):
        raise InputError(
            "training.feature_distillation needs a teacher on a frozen encoder: --teacher large."
        )
    student = start.card.architecture
    if settings.feature_distillation and (student.name != "lean" or student.foundation):
        raise InputError(
            "training.feature_distillation trains a lean network without a `foundation`. Remove it."
        )
    if student.adapted_blocks and not student.foundation:
        raise InputError(
            "training.architecture.adapted_blocks needs a `foundation`. Remove it, or give --init large."
        )
    if settings.adapt_encoder and not student.adapted_blocks:
        raise InputError(
            "training.adapt_encoder needs a model on a `foundation`, with "
            "training.architecture.adapted_blocks above 0. Remove it, or give --init large."
        )
    if settings.screen_steps and (student.name != "lean" or student.foundation):
        raise InputError("training.screen_steps is for a lean network without a `foundation`. Remove it.")
    if settings.default_screen and start.card.resolution_m != load_model(None).card.resolution_m:
        raise InputError("training.default_screen needs the default model's resolution. Remove it.")
    return StartingModels(start, original, teacher)


def fresh_model(settings: TrainingSettings) -> Model:
    """An untrained model, with ImageNet weights in its encoder if `init` says so."""
    card = _card(settings, ModelCard(), set(TrainingSettings.model_fields))
    with _seeded(settings.seed):
        return to_model(card, build_network(card, pretrained=settings.init == "imagenet"))


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        yield


def _reshaped(model: Model, settings: TrainingSettings) -> Model:
    if model.card.heads not in (REQUIRED_HEADS, DRAWN_HEADS):
        raise InputError(f"{model.folder} has heads that this mapgen cannot train. Give another --init.")
    old, names = model.card, settings.model_fields_set
    # The defaults describe release 0.1's model. Reshaping today's to them would drop trained blocks.
    if settings.init is None and "architecture" in names and settings.architecture == Architecture():
        names = names - {"architecture"}
        if old.architecture != settings.architecture:
            log.warning(
                "The default model keeps its own shape, because training.architecture holds only defaults. "
                "To train that smaller network, start afresh with --init imagenet."
            )
    new = _card(settings, old, names)
    fixed = {
        "resolution_m": (old.resolution_m, new.resolution_m),
        "architecture.name": (old.architecture.name, new.architecture.name),
        "architecture.encoder": (old.architecture.encoder, new.architecture.encoder),
    }
    for name, (before, after) in fixed.items():
        if before != after:
            raise InputError(
                f"The recipe's training.{name} differs from that of the model that training starts from. "
                "Remove it, or start afresh with --init imagenet."
            )
    try:
        Architecture.model_validate(new.architecture.model_dump())
    except ValidationError as error:
        raise InputError(
            f"training.architecture has keys that the starting model, a `{old.architecture.name}`, lacks. "
            "Remove them, or start afresh with --init imagenet."
        ) from error
    return model if new == old else reshape_model(model, new)


def _card(settings: TrainingSettings, card: ModelCard, names: set[str]) -> ModelCard:
    """The card with those of the settings that are named."""
    changes = {name: getattr(settings, name) for name in names & {"resolution_m", "halo_px"}}
    if "architecture" in names:
        given = settings.architecture.model_dump(exclude_unset=True)
        if "foundation" in given and not given["foundation"]:
            given.setdefault("adapted_blocks", 0)
        changes["architecture"] = card.architecture.model_copy(update=given)
    if "wall_directions" in names:
        changes["heads"] = (*REQUIRED_HEADS, DIRECTION) if settings.wall_directions else REQUIRED_HEADS
    card = card.model_copy(update=changes)
    if card.halo_px % card.stride_px:
        raise InputError(f"training.halo_px must be a multiple of {card.stride_px} for this architecture.")
    return card
