"""What `mapgen.train` returns. It stands alone so that the whole API imports without torch."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class TrainResult:
    folder: Path
    model: Path
    report: Path
    # Files that could not be read. The model was trained without them.
    failures: list[str]
