import pytest

from mapgen.config.training import RefineSettings, TrainingSettings
from mapgen.refine.schedule import best_round, plan_rounds, reason_to_stop


def plans(rounds, steps, *, from_model=False, **refine):
    return plan_rounds(
        TrainingSettings(rounds=rounds, steps=steps),
        RefineSettings(**refine),
        has_corrector=from_model,
        fine_tuning=from_model,
    )


@pytest.mark.parametrize("from_model", [False, True])
@pytest.mark.parametrize(("rounds", "steps"), [(0, 7), (1, 1), (2, 1001), (5, 333)])
def test_steps_are_the_total_over_rounds_and_networks(rounds, steps, from_model):
    planned = plans(rounds, steps, from_model=from_model)
    assert len(planned) == rounds + 1
    assert sum(plan.unet_steps + plan.cyclegan_steps for plan in planned) == steps


def test_each_round_takes_in_more_ground_and_the_last_takes_all():
    first, *levels = (plan.min_completeness for plan in plans(3, 1000))
    assert first is None
    assert levels[0] > levels[1] > levels[2] == 0


def test_a_trained_model_meets_no_uncorrected_labels():
    first = plans(2, 1000, from_model=True)[0]
    assert first.unet_steps == 0
    assert first.min_completeness > 0


def test_the_cyclegan_runs_unless_it_is_turned_off():
    assert all(plan.cyclegan_steps for plan in plans(2, 1000)[1:])
    assert not any(plan.cyclegan_steps for plan in plans(2, 1000, cyclegan=False))


@pytest.mark.parametrize(
    ("scores", "stops"),
    [
        ([0.5], False),
        ([0.5, 0.6], False),
        ([0.6, 0.595], False),
        ([0.6, 0.5], True),
        ([0.6, 0.6, 0.599], True),
    ],
)
def test_rounds_stop_when_they_no_longer_help(scores, stops):
    assert (reason_to_stop(scores) is not None) == stops


@pytest.mark.parametrize(
    ("scores", "best"), [([0.5], 0), ([0.6, 0.7, 0.65], 1), ([0.6, 0.7, 0.697], 2), ([0.7, 0.6], 0)]
)
def test_the_best_round_is_kept_and_a_later_one_wins_a_near_tie(scores, best):
    assert best_round(scores) == best
