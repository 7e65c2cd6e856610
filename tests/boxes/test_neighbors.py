import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from drupe.boxes.neighbors import find_nearest_neighbors, find_pairs_within, label_connected_components

SEEDS = st.integers(0, 2**32 - 1)


@given(SEEDS, st.integers(1, 300), st.integers(1, 6), st.booleans())
def test_nearest_neighbors_match_scipy(seed, point_count, neighbor_count, has_duplicates):
    rng, neighbor_count = np.random.default_rng(seed), min(neighbor_count, point_count)
    points = rng.uniform(-500, 500, (point_count, 2)).round(-3 if has_duplicates else 3)
    queries = rng.uniform(-600, 600, (50, 2))
    indices = find_nearest_neighbors(queries, points, neighbor_count)
    expected_distances = KDTree(points).query(queries, list(range(1, neighbor_count + 1)))[0]
    assert np.allclose(np.linalg.norm(points[indices] - queries[:, None], axis=2), expected_distances, atol=1e-3)
    assert all(len(set(row)) == neighbor_count for row in indices.tolist())


@given(SEEDS, st.integers(0, 400), st.floats(1e-3, 1))
def test_pairs_within_radius_match_scipy(seed, point_count, radius):
    points = np.random.default_rng(seed).normal(0, 1, (point_count, 2))
    pairs = np.transpose(find_pairs_within(points, radius)).tolist()
    assert sorted(map(tuple, pairs)) == sorted(KDTree(points).query_pairs(radius))


@given(SEEDS, st.integers(1, 200), st.integers(0, 250))
def test_connected_components_match_scipy(seed, node_count, edge_count):
    first, second = np.random.default_rng(seed).integers(node_count, size=(2, edge_count))
    graph = coo_array((np.ones(edge_count), (first, second)), (node_count, node_count))
    expected = connected_components(graph, directed=False)[1]
    assert label_connected_components(node_count, first, second).tolist() == expected.tolist()
