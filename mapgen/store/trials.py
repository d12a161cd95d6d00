"""`trials.json`: what a search for a network has tried, and what it chose."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, ValidationError

from mapgen.config.architecture import Architecture
from mapgen.errors import InputError
from mapgen.geo import Kind

FORMAT_VERSION = 1
TRIALS_FILE, RECIPE_FILE = "trials.json", "recipe.yaml"


class Outcome(BaseModel):
    """How a network did on validation ground. One that failed has an error and no score."""

    score: float | None = None
    iou: dict[Kind, float] = {}
    seconds: float = 0
    error: str | None = None


class Proposal(BaseModel):
    architecture: Architecture
    # Its time for a pixel, as a share of the default model's.
    cost: float
    proposed_by: Literal["default", "spread", "spline", "random"]
    # The spline's guess at its score.
    predicted_score: float | None = None


class Trial(Outcome, Proposal):
    pass


class _Versioned(BaseModel):
    format_version: int


class SearchRecord(_Versioned):
    format_version: int = FORMAT_VERSION
    created: datetime = Field(default_factory=lambda: datetime.now(UTC))
    # False while it runs, and if it was stopped.
    finished: bool
    max_cost: float
    # Of each trial.
    steps: int
    # What the costs were timed on, such as "int8 on the cpu".
    backend: str
    # In the order in which they were proposed. All are within `max_cost`.
    trials: list[Trial]
    # The default model's shape, trained as the trials were. Within the budget and the space, it is one.
    default_shape: Trial | None = None
    # The default model as it is shipped, on the same validation ground.
    default_model: Outcome | None = None
    # Of the recipe as it was written, so that an edited one is recognised.
    recipe_checksum: str | None = None

    @property
    def best(self) -> Trial | None:
        return self.front[-1] if self.front else None

    @property
    def front(self) -> list[Trial]:
        """The Pareto front: the trials that score above every cheaper one, from the cheapest."""
        front: list[Trial] = []
        for trial in sorted(self.trials, key=lambda trial: (trial.cost, -(trial.score or 0))):
            if trial.score is not None and (not front or trial.score > (front[-1].score or 0)):
                front.append(trial)
        return front


def read_search(folder: Path) -> SearchRecord | None:
    path = folder / TRIALS_FILE
    if not path.exists():
        return None
    try:
        text = path.read_bytes()
        if _Versioned.model_validate_json(text).format_version > FORMAT_VERSION:
            raise InputError(f"{path} was written by a newer mapgen. Upgrade mapgen.")
        return SearchRecord.model_validate_json(text)
    except ValidationError as error:
        raise InputError(
            f"{path} is damaged or not mapgen's, and a search would replace it. "
            "Move it, or give another --out."
        ) from error
