"""What training did, as the report and `run.json` tell it."""

from pydantic import BaseModel

from mapgen.geo import Kind
from mapgen.store.worker_record import WorkerRecord


class LabelCounts(BaseModel):
    """Labels by what a round did with them."""

    osm: int = 0
    aligned: int = 0
    added: int = 0
    set_aside: int = 0


class RoundRecord(BaseModel):
    """Round 0 trains on the labels as given. Each later round corrects them, then trains."""

    round: int
    steps: int
    seconds: float
    # On validation ground, against the given labels once aligned. None where it has none of the class.
    iou: dict[Kind, float | None]
    # What rounds are compared by: how well the model finds the given labels, without claiming more ground.
    score: float
    counts: dict[Kind, LabelCounts] = {}
    trusted_share: dict[Kind, float] = {}
    cyclegan_iou: float | None = None
    cyclegan_changed_share: float | None = None


class TrainingRecord(BaseModel):
    device: str
    precision: str
    strategy: str
    rounds: list[RoundRecord]
    best_round: int
    stop_reason: str
    workers: list[WorkerRecord] = []
