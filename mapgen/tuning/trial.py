"""One trial: a short `fit`, scored on validation ground. It reads plain arrays, and no imagery."""

import logging
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from pydantic import BaseModel

from mapgen.config.training import TrainingSettings
from mapgen.errors import OutputError, StoppedError
from mapgen.geo import Kind, Window
from mapgen.model.folder import Model, load_model
from mapgen.networks.device import use_device
from mapgen.store.trials import Outcome
from mapgen.training.arrays import ArrayFolder
from mapgen.training.dataset import PatchDataset
from mapgen.training.fit import fit
from mapgen.training.prediction import PatchPredictor
from mapgen.training.task import SegmentationTask
from mapgen.training.validation import ValidationCase, validate

log = logging.getLogger(__name__)


class HeldOutPatch(BaseModel):
    key: str
    window: Window
    kinds: list[Kind]
    subset: str


class TrialData(BaseModel):
    """What all trials share. Their validation targets are fixed, so no trial moves the labels its own way."""

    dataset: PatchDataset
    held_out: list[HeldOutPatch]
    held_out_targets: Path
    subset_weights: dict[str, float]
    # Files that could not be read.
    failures: list[str]
    # As it is shipped.
    default_model: Outcome | None = None

    @classmethod
    def read(cls, path: Path) -> "TrialData":
        return cls.model_validate_json(path.read_bytes())

    def patch_keys(self) -> list[str]:
        samples = (sample for pool in self.dataset.pools for sample in pool.samples)
        return [patch.key for patch in self.held_out] + [sample.key for sample in samples]

    def score(self, model: Model, device: torch.device) -> Outcome:
        validation = validate(self._cases(model, device), weights=self.subset_weights)
        iou = {kind: round(scores.iou, 4) for kind, scores in validation.classes.items()}
        return Outcome(score=round(validation.score, 4), iou=iou)

    def _cases(self, model: Model, device: torch.device) -> Iterator[ValidationCase]:
        pixels, targets = ArrayFolder(self.dataset.pixels), ArrayFolder(self.held_out_targets)
        predictor = PatchPredictor(model, device, self.held_out_targets)
        for patch in self.held_out:
            prediction, stored = (
                predictor.predict_patch(pixels.read(patch.key), patch.window),
                targets.read(patch.key),
            )
            yield ValidationCase(
                prediction,
                {name: stored[name] for name in stored.dtype.names or ()},
                patch.kinds,
                patch.subset,
            )


@dataclass(frozen=True)
class TrialJob:
    """It is small, because the data and the starting weights lie in folders that the workers see."""

    # Of the TrialData.
    data_file: Path
    # It holds the starting model, and gets the checkpoint.
    folder: Path
    settings: TrainingSettings

    def run(self, *, worker_index: int = 0) -> Outcome:
        """A failure of the network itself is an outcome. Anything that would fail all trials is raised."""
        device, started = use_device(self.settings.device, index=worker_index), time.monotonic()
        data = TrialData.read(self.data_file)
        try:
            model = fit(
                data.dataset,
                load_model(self.folder),
                partial(SegmentationTask, learning_rate=self.settings.learning_rate),
                steps=self.settings.steps,
                checkpoint=self.folder / "checkpoint.safetensors",
                settings=self.settings,
                device=device,
                # It seeds the batches, which all trials share.
                phase="Trial",
            )
            outcome = data.score(model, device)
        except (StoppedError, OutputError):
            raise
        except Exception as error:  # torch and CUDA have no common class for a lack of memory
            log.debug("The trial failed", exc_info=True)
            outcome = Outcome(error=str(error).partition("\n")[0] or type(error).__name__)
        return outcome.model_copy(update={"seconds": round(time.monotonic() - started, 1)})
