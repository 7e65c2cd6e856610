import pytest
from scipy import stats

from drupe.survey.student_t import compute_t_quantile


@pytest.mark.parametrize("probability", [0.6, 0.975, 0.995])
@pytest.mark.parametrize("degrees_of_freedom", [0.5, 1, 1.3, 2, 4.7, 30, 1e3, 1e6, 1e9])
def test_t_quantile_matches_scipy(probability, degrees_of_freedom):
    expected = stats.t.ppf(probability, degrees_of_freedom)
    assert compute_t_quantile(probability, degrees_of_freedom) == pytest.approx(expected, rel=1e-6)
