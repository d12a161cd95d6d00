"""How networks are built and trained, and how labels are repaired."""

from typing import Literal

from mapgen.config.base import Settings

StrategyName = Literal[
    "allreduce", "horovod", "adpsgd", "ring", "random-ring", "delay-by-one", "hierarchical"
]


class TrainingSettings(Settings):
    pass
