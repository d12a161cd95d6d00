"""What `mapgen.tune` returns. It stands alone so that the whole API imports without torch."""

from dataclasses import dataclass
from pathlib import Path

from mapgen.store.trials import Trial


@dataclass(frozen=True)
class TuneResult:
    folder: Path
    # `mapgen train` takes it.
    recipe: Path
    report: Path
    best: Trial
    # One that failed has an `error`.
    trials: list[Trial]
    # Files that could not be read. The trials ran without them.
    failures: list[str]

    def describe(self) -> str:
        return (
            f"The best of {len(self.trials)} networks scores {self.best.score:.3f}, at {self.best.cost:.2f} "
            f"of the default model's cost. Train it with: mapgen train {self.recipe}"
        )
