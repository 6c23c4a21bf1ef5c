from math import ceil, log

import numpy as np
import pytest
from scipy.spatial import KDTree

import pyomo_opcost as oc


def points_of(cover):
    """The counted models, listed."""
    axes = [np.arange(-cover.K, cover.K + 1) if step else [0] for step in cover.spacing]
    k = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, len(axes))
    k = k[np.abs(k).sum(axis=1) <= cover.K]
    return k[np.all(k @ cover.rows.T <= cover.limits, axis=1)] * cover.spacing


def members(random, q, radius, A, b):
    """Models of the class: many on the ball's edge, and many on a half-space's."""
    beta = random.normal(size=(3000, A.shape[1])) ** 3
    beta *= radius / np.linalg.norm(beta, q, axis=1, keepdims=True)
    beta[1000:] *= random.uniform(size=(2000, 1))
    beta[2000:] -= np.outer(beta[2000:] @ A[0] - b[0], A[0]) / (A[0] @ A[0])
    kept = np.linalg.norm(beta, q, axis=1) <= radius * (1 + 1e-12)
    return beta[kept & np.all(beta @ A.T <= b + 1e-12, axis=1)]


def assert_covers(cover, X, betas):
    lattice = points_of(cover)
    assert len(betas) > 100
    assert (cover.count, cover.exact) == (len(lattice), True)
    R = np.linalg.qr(X, mode="r")  # the same distances, in p dimensions
    assert KDTree(lattice @ R.T).query(betas @ R.T)[0].max() <= len(X) ** 0.5 * cover.epsilon


@pytest.mark.parametrize("p", [2, 3])
@pytest.mark.parametrize("q", [1, 1.5, 2, 4, np.inf])
@pytest.mark.parametrize("threshold", ["paper", "maurey", "sharp", "any sign"])
def test_the_counted_lattice_covers_the_class(p, q, threshold):
    random = np.random.default_rng([p, int(min(q, 9) * 2), len(threshold)])
    X, A = random.normal(size=(30, p)), random.normal(size=(2, p))
    r = 1 / (1 - 1 / q) if q > 1 else np.inf
    A /= np.linalg.norm(A, r, axis=1, keepdims=True)
    if threshold == "any sign":
        b, options = np.array([-0.4, 1.0]), {}
    else:
        b, options = np.array([0.6, 1.0]), {"threshold": threshold, "delta": 0.85}
    epsilon = 0.4 * np.linalg.norm(X, r, axis=1).max()
    cover = oc.covering_bound(X, epsilon, radius=2, halfspaces=(A, b), q=q, **options)
    assert_covers(cover, X, members(random, q, 2, A, b))
    assert cover.log_count_unconstrained == log(oc.count_lattice_points(p, cover.K))
    assert cover.log_covering <= cover.log_count <= cover.log_count_unconstrained


def test_the_thresholds_and_the_count_are_those_of_the_theorem():
    X = np.random.default_rng(0).normal(size=(20, 3)) * [1, 2, 0.5]
    c, delta, epsilon = np.array([[0.9, -0.4, 0.3], [0.1, 0.8, 0]]), np.array([0.3, 0.4]), 2.1
    size = 6 * 0.5
    scales = 20**0.5 * size / np.linalg.norm(X, axis=0)
    m = min(delta / np.abs(c * scales).sum(axis=1))
    second = 20 * size**2 / np.linalg.eigvalsh((X * scales).T @ (X * scales))[0]
    first = ceil((size / epsilon) ** 2)
    for threshold, K in {"paper": second / m, "maurey": second / m**2, "sharp": 1 / m}.items():
        options = {"x_bound": 6, "delta": delta, "threshold": threshold}
        cover = oc.covering_bound(X, epsilon, radius=0.5, halfspaces=(c, 1 - delta), **options)
        assert ceil(K) == cover.K > first
        np.testing.assert_allclose(cover.rows, c * scales)
        assert cover.log_covering == log(oc.count_lattice_points(3, first))
        if threshold != "maurey":
            assert cover.count == oc.count_lattice_points(3, cover.K, c * scales)


def test_without_constraints():
    def K(epsilon, threshold):
        return oc.covering_bound(np.eye(4), epsilon, radius=1, threshold=threshold).K

    assert [K(0.1, name) for name in ("paper", "maurey", "sharp")] == [100, 100, 20]
    assert K(0.9, "sharp") == 2


def test_a_coarse_cover_is_the_zero_model():
    for X in (np.eye(2), np.zeros((2, 2))):
        cover = oc.covering_bound(X, 3, radius=3, halfspaces=([1, 1], 1))
        assert (cover.count, cover.log_covering) == (1, 0)


def test_a_zero_column_is_dropped_but_still_loosens_its_halfspace():
    random = np.random.default_rng(0)
    X = random.normal(size=(20, 3)) * [1, 0, 1]
    A, b = np.array([[1.0, 2.0, 0.0]]), np.array([-0.5])
    cover = oc.covering_bound(X, 0.1, radius=1, halfspaces=(A, b))
    assert_covers(cover, X, members(random, 2, 1, A, b))
    assert cover.log_count_unconstrained == log(oc.count_lattice_points(2, cover.K))


def test_a_halfspace_that_keeps_the_origin_saves_less_than_ln_2():
    X = np.random.default_rng(0).normal(size=(50, 4))
    savings = []
    for b in (1.0, 0.2, 0.0, -0.5):
        cover = oc.covering_bound(X, 0.05, radius=1, halfspaces=([1, 0, 0, 0], b))
        savings.append(cover.log_count_unconstrained - cover.log_count)
    assert 0 < savings[0] < savings[1] < savings[2] < log(2) < savings[3]


def test_units_do_not_matter():
    X, A = np.random.default_rng(0).normal(size=(20, 3)), np.array([[1.0, -2.0, 0.5]])
    counts = {
        oc.covering_bound(X * u, 0.3 * v, radius=v / u, halfspaces=(A * u, 0.2 * v), q=1.01).count
        for u, v in [(1, 1), (1e8, 1e-8), (1e-8, 1e8)]
    }
    assert len(counts) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threshold": "best"}, "Choose from"),
        ({"threshold": "paper"}, "needs the margin"),
        ({"threshold": "paper", "delta": 0.1, "X": np.ones((3, 2))}, "collinear"),
        ({"delta": 0.1, "halfspaces": ([1, 1], -1)}, "Leave `delta` out"),
        ({"delta": [0.1, 0.2]}, "one for each"),
        ({"delta": 0}, "above 0"),
        ({"halfspaces": ([1, 1, 1], 1)}, "end X with ones"),
        ({"halfspaces": ([1, np.inf], 1)}, "infinite"),
        ({"halfspaces": 3}, "pair"),
        ({"q": 0.5}, "at least 1"),
        ({"x_bound": 0.5}, "the data reach 1"),
        ({"epsilon": 0}, "above 0"),
        ({"epsilon": 1e-300, "threshold": "paper", "delta": 0.1}, "past the limit"),
        ({"X": np.zeros((0, 2))}, "at least one row"),
    ],
)
def test_bad_input_is_refused(options, message):
    usual = {"X": np.eye(2), "epsilon": 0.1, "radius": 1, "halfspaces": ([1, 1], 1)}
    with pytest.raises(oc.DataError, match=message):
        oc.covering_bound(**usual | options)
