"""The paper's problems: its known answers, the repairman, and the losses that are not squared."""

import warnings
from collections.abc import Callable
from statistics import median

import numpy as np

import pyomo_opcost as oc
from benchmarks.families import knapsack
from benchmarks.measure import print_table, timed
from models.repairman import BIASES, LINKS, repairman_problem
from tests.paper import EXAMPLES, known

TOURS = [(7, 23_000, 23), (10, 23_000, 5)]  # nodes, training rows, c1
LOSSES = [("logistic", 100_000), ("huber", 100_000), ("absolute", 2_000), ("hinge", 2_000)]
LOSSES += [(loss, rows) for loss in ("ramp", "zero_one") for rows in (25, 50)]


def main(quick: bool) -> None:
    if rows := known("solve")[:: 10 if quick else 1]:
        print_table("Known answers", [_known(name, rows) for name in dict(rows)])
    else:
        print("\nThe known answers are skipped: ../shared is absent.")
    with warnings.catch_warnings(action="ignore", category=oc.OpCostWarning):
        tours = [(4, 2_000, 1)] if quick else TOURS
        print_table("Repairman", [_repairman(*tour, cost) for tour in tours for cost in LINKS])
        losses = [("logistic", 200), ("zero_one", 10)] if quick else LOSSES
        print_table("Other losses", [_loss(*row) for row in losses])


def _outcomes(solve: Callable[[str], oc.Result]) -> dict[str, str]:
    runs = {bias: timed(solve, bias) for bias in BIASES}
    return {
        bias: f"{seconds:.1f} s" + ("" if result.status == "optimal" else f", gap {result.gap:.2g}")
        for bias, (seconds, result) in runs.items()
    }


def _known(name: str, rows: list[tuple[str, dict]]) -> dict:
    seconds = []
    for row in (row for example, row in rows if example == name):
        spent, result = timed(_solve_known, name, row)
        assert result.status == "optimal"
        assert np.isclose(result.policy_value, row["policy_value"], rtol=1e-4)
        seconds.append(spent)
    return {
        "example": name,
        "solves": len(seconds),
        "median s": median(seconds),
        "most": max(seconds),
    }


def _solve_known(name: str, row: dict) -> oc.Result:
    return EXAMPLES[name](ridge=row["ridge"], radius=row["radius"]).solve(row["bias"], row["c1"])


def _repairman(nodes: int, rows: int, c1: float, cost: int) -> dict:
    def solve(bias: str) -> oc.Result:
        return repairman_problem(nodes, rows, cost).solve(bias, c1, time_limit=60)

    return {"nodes": nodes, "rows": f"{rows:,}", "c1": c1, "cost": cost} | _outcomes(solve)


def _loss(loss: str, rows: int) -> dict:
    """A knapsack of 10 items and 4 features. A fifth or so of the labels are noise."""
    rng, m = np.random.default_rng(0), knapsack(10, 0).model
    X, X_new = rng.normal(size=(rows, 4)), rng.normal(size=(10, 4))
    y = X @ [1, -1, 0.5, 0] + rng.normal(size=rows)
    y = y if loss in ("huber", "absolute") else y > 0
    options = {"radius": 2, "fit_intercept": False} if loss in ("ramp", "zero_one") else {}

    def solve(bias: str) -> oc.Result:
        regression = oc.Regression(X, y, loss=oc.Huber(1) if loss == "huber" else loss, **options)
        problem = oc.Problem(m, oc.Prediction(m.value, regression, X_new))
        return problem.solve(bias, rows / 200, time_limit=10)

    return {"loss": loss, "rows": f"{rows:,}"} | _outcomes(solve)
