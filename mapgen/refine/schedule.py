"""How steps and ground are shared out over the rounds, and when the rounds stop."""

from collections.abc import Sequence
from dataclasses import dataclass

from mapgen.config.training import RefineSettings, TrainingSettings

# Round 0 only has to be good enough to correct the labels once.
_FIRST_ROUND_SHARE = 0.6
_FIRST_MIN_COMPLETENESS = 0.4
_FINE_TUNING_RATE = 0.3
# Scores differ by this much from noise alone.
_NOISE = 0.01


@dataclass(frozen=True)
class RoundPlan:
    number: int
    unet_steps: int
    cyclegan_steps: int
    learning_rate: float
    # Patches that are less complete stay unknown. None where there is no model yet to correct labels.
    min_completeness: float | None


def plan_rounds(
    training: TrainingSettings, refine: RefineSettings, *, has_corrector: bool, fine_tuning: bool
) -> list[RoundPlan]:
    """Round 0 and the rounds of repair, whose steps add up to `training.steps`."""
    rounds = training.rounds
    # A trained model can correct the labels at once, and uncorrected ones would only make it worse.
    first_share = 0.0 if has_corrector and rounds else _FIRST_ROUND_SHARE
    ends = [
        round(training.steps * (first_share + number) / (first_share + rounds))
        for number in range(rounds + 1)
    ]
    plans = []
    for number, (start, end) in enumerate(zip([0, *ends], ends, strict=False)):
        cyclegan_steps = int((end - start) * refine.cyclegan_step_share) if number and refine.cyclegan else 0
        rate = (
            training.learning_rate
            * (_FINE_TUNING_RATE if fine_tuning else 1)
            * (1 - 0.7 * start / training.steps)
        )
        completeness = (
            _FIRST_MIN_COMPLETENESS * min(1, (rounds - max(1, number)) / max(1, rounds - 1))
            if number or not first_share
            else None
        )
        plans.append(RoundPlan(number, end - start - cyclegan_steps, cyclegan_steps, rate, completeness))
    return plans


def best_round(scores: Sequence[float]) -> int:
    """The latest of the rounds that the scores cannot tell from the highest: it has learned from more."""
    return max(number for number, score in enumerate(scores) if score >= max(scores) - _NOISE)


def reason_to_stop(scores: Sequence[float]) -> str | None:
    """Stop after a round that did harm, or after two that did not help."""
    last, best = len(scores) - 1, scores.index(max(scores))
    if scores[last] < scores[best] - _NOISE:
        return f"Round {last} scored below round {best}."
    if last - best >= 2:
        return f"Two rounds did not improve on round {best}."
    return None
