import numpy as np
import pytest

from drupe.survey.calibration_checks import select_manual_estimate
from drupe.survey.estimators import estimate_calibrated_total, estimate_total


@pytest.mark.parametrize("row", ["9,0,194", "9,75,1500", "9,80,16"])
def test_outlying_manual_count_is_named(estimate_csv, row):
    text = "tree,seen,counted\n1,100,210\n2,60,110\n3,90,200\n4,0,2\n5,70,130\n"
    assert estimate_csv(text).blocks[0].notes == []
    (note,) = [note for note in estimate_csv(text + row).blocks[0].notes if note.startswith("Check")]
    assert "tree 9" in note


def test_manual_counts_replace_a_much_wider_calibration(estimate_csv):
    (block,) = estimate_csv("tree,seen,counted\n1,0,194\n2,100,210\n3,120,170\n4,80,\n5,90,\n6,60,\n").blocks
    assert block.method == "hand counts only"
    assert block.fruit.value == block.hand_only.value
    assert block.hand_only.variance < block.fruit.variance < block.calibrated.variance


def test_estimator_selection_keeps_coverage():
    rng, selected_hits, narrower_hits, switch_count = np.random.default_rng(0), [], [], 0
    true_counts = rng.gamma(10, 50, 400)
    for _ in range(1500):
        sample = rng.choice(true_counts, 40, replace=False)
        visible = sample / 1.8 * rng.lognormal(0, 0.4, 40)
        calibrated = estimate_calibrated_total(visible, np.where(np.arange(40) < 3, sample, np.nan), 400, "")
        hand_only = estimate_total(sample[:3], 400, "")
        selected = select_manual_estimate(calibrated, hand_only, visible[:3], visible)
        narrower = min(calibrated, hand_only, key=lambda estimate: estimate.compute_half_width())
        switch_count += selected is not None
        for hits, estimate in ((selected_hits, selected or calibrated), (narrower_hits, narrower)):
            hits.append(abs(estimate.value - true_counts.sum()) <= estimate.compute_half_width())
    assert switch_count > 100
    assert np.mean(narrower_hits) < 0.93 <= np.mean(selected_hits)
