"""`accuracy.json`, beside a model's weights: what has been measured of that model, and its known faults."""

import logging
from pathlib import Path

from pydantic import BaseModel, ValidationError

from mapgen.geo import Kind
from mapgen.store.files import write_text
from mapgen.store.history import ReviewLearning

ACCURACY_FILE = "accuracy.json"

log = logging.getLogger(__name__)


class GroundScores(BaseModel):
    """Scores against a true map. Buildings are paired at IoU 0.3, which forgives their outlines."""

    ground: str  # in a reader's words
    building_precision: float | None = None
    building_recall: float | None = None
    building_iou: float | None = None
    road_precision: float | None = None
    road_recall: float | None = None
    # In their place, on ground that has no buildings.
    false_buildings_per_km2: float | None = None


class Accuracy(BaseModel):
    # The fingerprint of the weights and the card that all this is true of.
    model: str
    # On ground that the model was not trained on.
    tests: list[GroundScores] = []
    faults: list[str] = []
    # What training can tell without a true map: the IoU with the labels that it was given, or a review's.
    validation_iou: dict[Kind, float] = {}
    review: ReviewLearning | None = None

    def write(self, folder: Path) -> None:
        write_text(folder / ACCURACY_FILE, self.model_dump_json(indent=2, exclude_defaults=True) + "\n")


def read_accuracy(folder: Path, *, model: str | None) -> Accuracy | None:
    """What the folder says of the model with this fingerprint, or with None of whichever model."""
    try:
        accuracy = Accuracy.model_validate_json((folder / ACCURACY_FILE).read_bytes())
    except FileNotFoundError:
        return None
    except (OSError, ValidationError):
        log.warning("%s is damaged, so the report gives no accuracy.", folder / ACCURACY_FILE)
        return None
    return accuracy if model in (None, accuracy.model) else None
