import numpy as np

from drupe.picking.picking_order import StableOrder


def test_order_is_constant_despite_noisy_costs():
    rng, order = np.random.default_rng(0), StableOrder()
    rankings = [order.update(dict(enumerate(rng.normal(1, 0.04, 10)))) for _ in range(300)]
    assert rankings == [rankings[0]] * 300


def test_order_follows_a_lasting_change_of_cost():
    order = StableOrder()
    assert order.update({1: 1.0, 2: 1.1, 3: 0.9}) == [3, 1, 2]
    assert [order.update({1: 1.0, 2: 0.5, 3: 0.9}) for _ in range(30)][::29] == [[3, 1, 2], [2, 3, 1]]


def test_intermittent_target_does_not_stay_first():
    order = StableOrder()
    first_ids = [order.update({1: 1.0} | ({2: 0.95} if index % 2 == 0 else {}))[0] for index in range(100)]
    assert set(first_ids[30:]) == {1}


def test_order_state_is_bounded():
    order = StableOrder()
    for fruit_id in range(300):
        order.update({fruit_id: 1.0})
    assert len(order._states) < 100
