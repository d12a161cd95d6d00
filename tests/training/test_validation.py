import numpy as np
import pytest

from mapgen.training.prediction import PatchPrediction
from mapgen.training.validation import ValidationCase, score_histograms, validate


def histograms(labelled, others):
    counts = np.zeros((2, 256))
    for row, values in enumerate((labelled, others)):
        counts[row, list(values)] = list(values.values())
    return counts


def test_scores_on_a_counted_case():
    found = score_histograms({"building": histograms({200: 60, 0: 20}, {200: 30, 40: 900})}).classes[
        "building"
    ]
    assert found.iou == pytest.approx(60 / 110)
    assert found.agreement == pytest.approx((60 / 80 * 60 / 90) ** 0.5)
    assert found.threshold == pytest.approx(120 / 255, abs=0.01)
    assert found.usual == 200 / 255


def test_missing_labels_do_not_move_the_threshold():
    clean = histograms({220: 500, 100: 500}, {100: 600, 20: 50_000})
    lost = clean[0] * 0.7
    damaged = np.array([clean[0] - lost, clean[1] + lost])
    thresholds = [score_histograms({"road": counts}).classes["road"].threshold for counts in (clean, damaged)]
    assert thresholds[0] == thresholds[1] < 100 / 255


def test_a_class_without_labels_is_not_scored():
    assert score_histograms({"road": histograms({}, {9: 5})}).classes == {}


def test_subsets_count_by_their_weight_and_not_by_their_area():
    def case(subset, side_px, doubtful_is_roof):
        probability = np.tile(np.uint8([250, 100, 0]), (side_px, side_px))
        roofs = probability >= (100 if doubtful_is_roof else 250)
        targets = {"building": roofs * np.uint8(255), "building_weight": np.ones_like(probability)}
        prediction = PatchPrediction(None, np.ones_like(roofs), {"building": probability}, {})
        return ValidationCase(prediction, targets, ["building"], subset)

    cases = [case("wide", 100, True), case("narrow", 10, False)]
    assert validate(cases).classes["building"].threshold < 100 / 255
    assert validate(cases, weights={"wide": 1, "narrow": 4}).classes["building"].threshold > 100 / 255
