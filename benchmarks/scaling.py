"""How time and memory grow with the training rows, the policy's size and a sweep's length."""

import tracemalloc
from statistics import median
from unittest import mock

import highspy
import numpy as np

import pyomo_opcost as oc
from benchmarks.families import knapsack, network, transport
from benchmarks.measure import print_table, timed


def main(quick: bool) -> None:
    counts = [10**4] if quick else [10**5, 10**6, 10**7]
    print_table("Training rows, 13 features", [_training(count) for count in counts])
    sizes = [(network, 40, 400)] if quick else [(network, 1000, 10_000), (knapsack, 200, 2000)]
    print_table("A policy 10 times larger", [_overhead(*size) for size in sizes])
    sizes = (
        [(network, 40)]
        if quick
        else [(network, 1000), (network, 10_000), (transport, 100), (knapsack, 200)]
    )
    print_table("A 50-point sweep of the convex cell", [_sweep(*size) for size in sizes])


def _training(count: int) -> dict:
    rng, case = np.random.default_rng(0), knapsack(6, 0)
    case.X = rng.normal(size=(count, 13))
    case.y = case.X @ rng.normal(size=13) + rng.normal(size=count)

    def ours() -> oc.Result:
        regression = oc.Regression(case.X, case.y, fit_intercept=False)
        return oc.Problem(
            case.model, oc.Prediction(case.model.value, regression, case.X_new)
        ).solve()

    seconds = median(timed(ours)[0] for _ in range(3))
    theirs = [timed(np.linalg.lstsq, case.X, case.y) for _ in range(3)]
    tracemalloc.start()
    result, peak = ours(), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.allclose(result.coef, theirs[0][1][0])
    return {
        "rows": f"{count:,}",
        "seconds": seconds,
        "ours ÷ lstsq": seconds / median(spent for spent, _ in theirs),
        "extra memory ÷ X": peak / case.X.nbytes,
    }


def _overhead(family, small: int, large: int) -> dict:
    """Our own time is the whole call less the time inside HiGHS."""
    run, inside, own = highspy.Highs.run, [], []

    def counted(highs: highspy.Highs) -> object:
        seconds, status = timed(run, highs)
        inside.append(seconds)
        return status

    def once(case, c1: float) -> float:
        inside.clear()
        return timed(lambda: case.problem().solve(case.convex_bias, c1))[0] - sum(inside)

    cases = [family(size, 0) for size in (small, large)]
    for case in cases:
        c1 = case.problem().c1_grid(case.convex_bias, loss_rise=0.05)[-1]
        with mock.patch.object(highspy.Highs, "run", counted):
            own.append(median(once(case, c1) for _ in range(3)))
    return {
        "policy": f"{cases[0].name} → {large}",
        "own seconds, larger": own[1],
        "growth": own[1] / own[0],
    }


def _sweep(family, size: int) -> dict:
    case = family(size, 0)
    bias = case.convex_bias
    grid = case.problem().c1_grid(bias, loss_rise=0.05, points=50)
    single = median(timed(lambda: case.problem().solve(bias, grid[-1]))[0] for _ in range(3))
    seconds, sweep = timed(lambda: case.problem().sweep(bias, grid))
    assert all(result.status == "optimal" for result in sweep)
    return {"policy": case.name, "seconds": seconds, "single solves": seconds / single}
