"""The bounds hold on random data, and are attained."""

import numpy as np
import pytest

import pyomo_opcost as oc
from tests.learning.cases import CASES, blend, choice, knapsack, sample

EXPONENTS = [1, 1.5, 2, 5]


def bound(case, *data, **options):
    return oc.error_bound(*data, block=case.model, param=case.model.c, **options)


@pytest.mark.parametrize("p", EXPONENTS)
def test_classes_follow_the_closed_form(p):
    random = np.random.default_rng(0)
    costs, predicted = random.normal(size=(2, 20, 5))
    error, least = predicted - costs, costs == costs.min(axis=1, keepdims=True)
    for one_sided, xi in [(False, np.abs(error)), (True, np.where(least, error, -error).clip(0))]:
        expected = 2 * (5 / 2 * np.mean(xi**p)) ** (1 / p)
        assert oc.error_bound(predicted, costs, p=p, one_sided=one_sided) == pytest.approx(expected)


@pytest.mark.parametrize("p", EXPONENTS)
@pytest.mark.parametrize("make", CASES)
@pytest.mark.thinned(5)
def test_error_bounds_hold(make, p):
    case = make()
    for seed in range(15):
        _, costs, weights = sample(case, count=1 + seed % 3, seed=seed)
        # Near the mean of the costs, where policies nearly tie and the bound is closest.
        predicted = costs.mean() + 0.05 * np.random.default_rng(seed).normal(size=costs.shape)
        regret = np.average(case.regrets(predicted, costs), weights=weights)
        one, two = (
            bound(case, predicted, costs, p=p, one_sided=side, sample_weight=weights)
            for side in (True, False)
        )
        assert regret <= one * (1 + 1e-12)
        assert one <= two * (1 + 1e-12)


@pytest.mark.parametrize("p", EXPONENTS)
@pytest.mark.parametrize("one_sided", [False, True])
@pytest.mark.parametrize("size", [2, 3, 7])
def test_class_bounds_are_tight(size, one_sided, p):
    costs = np.array([[0.0, 2] + [9] * (size - 2)])
    predicted = np.array([[1.0, 1] + [9] * (size - 2)])
    assert choice(size).regrets(predicted, costs) == 2
    assert oc.error_bound(predicted, costs, p=p, one_sided=one_sided) == pytest.approx(2)


@pytest.mark.parametrize("p", EXPONENTS)
@pytest.mark.parametrize("one_sided", [False, True])
def test_the_binary_bound_is_tight(one_sided, p):
    case, outlay = knapsack(), np.array([[0.2, 0.4, 0.1, 0.3, 0.5]])
    costs = outlay + np.array([1, -1, 1, -1, 1])  # the best items are 0, 2, 4; the worst 1, 3
    assert case.regrets(outlay, costs) == pytest.approx(5)
    assert bound(case, outlay, costs, p=p, one_sided=one_sided) == pytest.approx(5)


def test_the_lp_bound_weighs_errors_by_the_room_to_move():
    case = blend()
    (_, costs, _), (_, predicted, _) = sample(case), sample(case, seed=1)
    best = case.slopes[case.values(costs).argmin(axis=1)]
    expected = (2 - best) * (costs - predicted).clip(0) + (best + 1) * (predicted - costs).clip(0)
    assert bound(case, predicted, costs, one_sided=True) == pytest.approx(expected.sum(1).mean())


def test_the_lp_bound_is_tight():
    # From (2, 1/4, −1) to (−1, 1/4, 2): the two variables that move cross their whole range.
    case, predicted = blend(), np.array([[1.0, 1.7, 1]])
    case.model.x[1].fix(0.25)
    costs = predicted + np.array([-1, 0, 1])
    regret = oc.regret(
        case.model, case.model.c, predicted, costs, worst_ties=True, per_instance=True
    )
    assert regret[0] == pytest.approx(6)
    assert bound(case, predicted, costs, one_sided=True) == pytest.approx(6)


@pytest.mark.parametrize("make", CASES)
def test_squared_regret_bound_holds(make):
    case = make()
    distance = np.sum((case.slopes[:, None] - case.slopes) ** 2, axis=2).max()
    for seed in range(100):
        _, draws, _ = sample(case, count=8, seed=seed)
        mean = draws.mean(axis=0, keepdims=True)
        predicted = mean + 0.1 * np.random.default_rng(seed).normal(size=mean.shape)
        excess = np.mean((predicted - draws) ** 2) - np.mean((mean - draws) ** 2)
        limit = oc.squared_regret_bound(excess, mean.size, distance=distance)
        assert case.regrets(predicted, mean)[0] <= limit


def test_squared_regret_bound_is_tight():
    draws, predicted = np.array([[-5.0, 9, 9], [5, -5, 9]]), np.array([[1.0, 1, 9]])
    mean = draws.mean(axis=0, keepdims=True)
    excess = np.mean((predicted - draws) ** 2) - np.mean((mean - draws) ** 2)
    assert oc.squared_regret_bound(excess, 3) == pytest.approx(choice().regrets(predicted, mean)[0])


def test_bad_arguments():
    costs = np.eye(3)
    with pytest.raises(oc.DataError, match="p must be at least 1"):
        oc.error_bound(costs, costs, p=0.5)
    with pytest.raises(oc.DataError, match="both `block` and `param`"):
        oc.error_bound(costs, costs, block=choice().model)
    with pytest.raises(oc.DataError, match="excess must be at least 0"):
        oc.squared_regret_bound(-1, 3)
