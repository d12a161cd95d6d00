"""What one training worker did. It imports no geospatial library, so that training needs only torch."""

from pydantic import BaseModel


class WorkerRecord(BaseModel):
    rank: int
    steps: int
    waiting_s: float
    exchanges: int = 0
    # Of its weights from the consensus, relative to the norm of the consensus.
    distance: float | None = None
    lost: bool = False
