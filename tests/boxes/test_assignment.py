import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment

from drupe.boxes.assignment import assign_pairs

UNMATCHED_COST = 3.0


@given(st.integers(0, 2**32 - 1), st.integers(0, 40), st.integers(0, 40), st.floats(0, 1), st.booleans())
def test_assign_pairs_has_total_cost_of_scipy(seed, row_count, column_count, density, has_ties):
    rng = np.random.default_rng(seed)
    costs = rng.uniform(0, 4, (row_count, column_count)).round(0 if has_ties else 12)
    is_candidate = rng.random(costs.shape) < density
    rows, columns = assign_pairs(*is_candidate.nonzero(), costs[is_candidate], UNMATCHED_COST)
    assert is_candidate[rows, columns].all()
    assert len(set(rows)) == len(set(columns)) == len(rows)
    savings = np.where(is_candidate, UNMATCHED_COST - costs, 0).clip(0)
    expected_saving = savings[linear_sum_assignment(savings, maximize=True)].sum()
    assert (UNMATCHED_COST - costs[rows, columns]).sum() == pytest.approx(expected_saving)
