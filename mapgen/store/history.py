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


class StartRecord(BaseModel):
    """The model that training started from, scored as the rounds are."""

    iou: dict[Kind, float | None]
    score: float


class Agreement(BaseModel):
    """Decisions of one class and verdict, and how many of them a model agreed with."""

    kind: Kind
    verdict: str
    decisions: int
    before: int
    after: int


class ReviewLearning(BaseModel):
    """What learning from a review changed."""

    agreements: list[Agreement]
    # Off the decided ground, the IoU of the tuned model's pixels with the starting model's.
    unchanged: dict[Kind, float]
    # Decisions that lie off the imagery, or were made on another flight.
    left_out: int = 0

    @property
    def decisions(self) -> int:
        return sum(row.decisions for row in self.agreements)

    @property
    def before(self) -> float:
        return sum(row.before for row in self.agreements) / self.decisions

    @property
    def after(self) -> float:
        return sum(row.after for row in self.agreements) / self.decisions


class TrainingRecord(BaseModel):
    device: str
    precision: str
    strategy: str
    rounds: list[RoundRecord]
    best_round: int
    stop_reason: str
    workers: list[WorkerRecord] = []
    # None in the records of release 0.1.
    start: StartRecord | None = None
    review: ReviewLearning | None = None
