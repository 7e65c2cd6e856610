import pytest

from drupe.errors import UsageError
from drupe.tracking.config import TrackerConfig


@pytest.mark.parametrize(
    ("name", "value"), [("min_hits", 0), ("min_hits", 2.5), ("gating_threshold", float("nan")), ("size_smoothing", 2)]
)
def test_config_rejects_an_invalid_value_by_name(name, value):
    with pytest.raises(UsageError, match=f"{name} must be .*, got {value}"):
        TrackerConfig(**{name: value})
