"""What training hands to the report."""

from dataclasses import dataclass
from pathlib import Path

from mapgen.store.features import FeatureFile
from mapgen.store.history import TrainingRecord


@dataclass(frozen=True)
class TrainingSummary:
    record: TrainingRecord
    # The labels, or the shapes of a review, each with its `verdict`.
    given: FeatureFile
    # Each with `source`: "osm", "aligned", "added" or "set_aside".
    repaired: FeatureFile | None = None
    # A square for each patch and class, with `completeness` (None where it is empty) and `trusted`.
    completeness: FeatureFile | None = None
    # An .npz of uint8 (N, H, W, 3): image, map_from_image, image_again, label_map, image_from_map.
    translations: Path | None = None
