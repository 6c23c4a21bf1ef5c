"""Whether a time limit holds on a large input, and what memory a robust fit takes."""

import tracemalloc
import warnings

import numpy as np

import pyomo_opcost as oc
from benchmarks.families import knapsack
from benchmarks.measure import print_table, timed

LIMIT = 5.0


def main(quick: bool) -> None:
    sizes = [(200, 6_000)] if quick else [(5_000, 100_000), (50_000, 1_000_000)]
    with warnings.catch_warnings(action="ignore", category=oc.OpCostWarning):
        rows = [_limited(f"Knapsack of {n:,}", knapsack(n, 100).problem()) for n, _ in sizes]
        for loss in ("absolute", oc.Quantile(0.9)):
            rows += [_many_rows(count, loss) for _, count in sizes]
    print_table(f"cost_range(relative_slack=0.05, time_limit={LIMIT:g})", rows)


def _limited(name: str, problem: oc.Problem) -> dict:
    seconds, ends = timed(problem.cost_range, relative_slack=0.05, time_limit=LIMIT)
    assert ends.low <= ends.nominal.policy_value <= ends.high
    doubts = {bias: getattr(ends, bias).doubt for bias in ("optimistic", "pessimistic")}
    return {"input": name, "seconds": seconds, "nominal": ends.nominal.status, **doubts}


def _many_rows(count: int, loss: object) -> dict:
    rng, m = np.random.default_rng(100), knapsack(10, 100).model
    X, X_new = rng.normal(size=(count, 10)), rng.normal(size=(10, 10))
    y = 20 + X @ rng.normal(size=10) + 3 * rng.standard_t(3, count)

    def declare() -> oc.Problem:
        return oc.Problem(m, oc.Prediction(m.value, oc.Regression(X, y, loss=loss), X_new))

    tracemalloc.start()
    seconds, fit = timed(lambda: declare().solve())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert fit.status == "optimal"
    row = _limited(f"{count:,} × 10 rows, {loss}", declare())
    return row | {"fit alone, s": seconds, "its memory ÷ data": peak / (X.nbytes + y.nbytes)}
