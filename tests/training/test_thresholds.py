from dataclasses import replace

import pytest
from stub_runtime import StubRuntime

from drupe.detection.model_card import ModelCard
from drupe.training.thresholds import calibrate_thresholds

CARD = ModelCard("drupe", ["litchi"], stride=16, fruit_px=28, threshold=0.5)


def test_calibrate_thresholds_approaches_fitted_value_as_validation_grows(training_data):
    images, prior = training_data.validation_images, replace(CARD, threshold=0.02)
    fitted = calibrate_thresholds(CARD, StubRuntime(), images)
    from_2_images, from_60_images = (
        calibrate_thresholds(CARD, StubRuntime(), images * count, prior) for count in (1, 30)
    )
    assert fitted.scores["count_bias"] == 0
    assert prior.threshold < from_2_images.threshold < (prior.threshold + fitted.threshold) / 2
    assert from_60_images.threshold == pytest.approx(fitted.threshold, rel=0.1)


def test_calibrate_thresholds_keeps_video_odds_ratio_of_prior(training_data):
    prior = replace(CARD, threshold=0.25, video_threshold=0.5)
    card = calibrate_thresholds(CARD, StubRuntime(), training_data.validation_images, prior)
    image_odds, video_odds = (threshold / (1 - threshold) for threshold in (card.threshold, card.video_threshold))
    assert card.threshold != prior.threshold
    assert video_odds / image_odds == pytest.approx(3, rel=0.01)
