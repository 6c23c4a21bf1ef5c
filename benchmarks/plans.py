"""A fixed plan's range, the safest plan and the regret, within 2 standard errors.

RSOME's affine rules answer the first two from above. It has no regret.
"""

import tempfile
import warnings
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import ecos
import numpy as np
import pyscipopt
import rsome
from rsome import eco_solver, ro

import pyomo_opcost as oc
from benchmarks.measure import print_table, timed
from models.lot_sizing import lot_sizing
from models.warehouses import warehouses

SECONDS = 60
SEEDS = (101, 102, 103, 104)


@dataclass
class Case:
    name: str
    problem: oc.Problem
    slack: float
    forecast: np.ndarray
    axes: np.ndarray
    """The good forecasts are forecast + axes·u with ‖u‖ ≤ 1."""

    @staticmethod
    def of(name: str, recourse: list[str], m: Any, X: Any, y: Any, X_new: Any) -> "Case":
        design, rows = (np.column_stack([part, np.ones(len(part))]) for part in (X, X_new))
        beta, (least,) = np.linalg.lstsq(design, y)[:2]
        slack = 4 * least / (len(X) - len(beta))
        root = np.linalg.cholesky(slack * np.linalg.inv(design.T @ design))
        prediction = oc.Prediction(m.demand, oc.Regression(X, y), X_new)
        problem = oc.Problem(m, prediction, recourse=recourse)
        return Case(name, problem, slack, rows @ beta, rows @ root)


def cases(quick: bool) -> list[Case]:
    if quick:
        return [Case.of("warehouses 3 × 5", ["ship"], *warehouses(2, 3, 5))]
    families = [
        ("lot sizing 4 × 12", ["make", "stock", "lost"], lot_sizing),
        ("warehouses 10 × 30", ["ship"], warehouses),
    ]
    return [
        Case.of(f"{name}, seed {seed}", recourse, *make(seed))
        for name, recourse, make in families
        for seed in SEEDS
    ]


def affine_rule(case: Case, plan: oc.Result | None) -> float:
    """RSOME's worst case: on ECOS for a fixed plan, and on SCIP where it chooses the binaries."""
    declaration = case.problem._declaration
    policy, later, model = declaration.policy, declaration.recourse, ro.Model()
    u = model.rvar(case.axes.shape[1])
    if plan is None:
        first = model.dvar(int((~later).sum()), "B")
    else:
        first = declaration.with_plan(plan).plan[~later]
    rule = model.ldr(int(later.sum()))
    rule.adapt(u)
    model.minmax(policy.cost[~later] @ first + policy.cost[later] @ rule, rsome.norm(u) <= 1)
    matrix, slopes = policy.matrix.toarray(), policy.row_slope.toarray()
    equal = policy.row_lower == policy.row_upper

    def body(rows: np.ndarray) -> Any:
        moved = slopes[rows] @ case.axes @ u + slopes[rows] @ case.forecast
        return matrix[rows][:, later] @ rule + matrix[rows][:, ~later] @ first + moved

    model.st(body(equal) == policy.row_upper[equal], body(~equal) <= policy.row_upper[~equal])
    model.st(rule >= 0)
    if plan is not None:
        with patch("ecos.solve", partial(ecos.solve, verbose=False)):  # RSOME has no such option
            model.solve(eco_solver, display=False)
        return model.get() if model.optimal() else np.inf
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "rule.lp").write_text(model.do_math().lp_export())
        (scip := pyscipopt.Model()).hideOutput()
        scip.readProblem(str(path))
    scip.setParams({"limits/time": SECONDS, "limits/gap": 1e-3})
    scip.optimize()
    return scip.getObjVal() if scip.getNSols() else np.inf


def seconds_to(call: Any, is_met: Any, **options: Any) -> tuple[float | str, float, oc.Result]:
    """When the target was first met, how long the call took, and its result."""
    met = []

    def watch(update: Any) -> None:
        if is_met(update.found, update.bound):
            met.append(update.seconds)

    seconds, result = timed(call, time_limit=SECONDS, progress=watch, **options)
    return min(met, default="missed"), seconds, result


def measure(case: Case) -> tuple[dict[str, Any], ...]:
    problem, within = case.problem, {"loss_slack": case.slack}
    solve_seconds, plan = timed(problem.solve)
    seconds, ends = timed(problem.with_plan(plan).cost_range, doubt=0.01, time_limit=5, **within)
    peer_seconds, peer = timed(affine_rule, case, plan)
    assert ends.pessimistic.policy_value <= peer * (1 + 1e-6)
    fixed = {
        "one solve, s": solve_seconds,
        "worst, proved": f"{ends.high:.1f}",
        "doubt": max(ends.optimistic.doubt, ends.pessimistic.doubt),
        "both ends, s": seconds,
        "RSOME worst": f"{peer:.1f}",
        "RSOME, s": peer_seconds,
    }
    met, seconds, safest = seconds_to(
        problem.robust, lambda found, bound: found - bound <= 1e-3 * bound, **within
    )
    peer_seconds, peer = timed(affine_rule, case, None)
    assert safest.bound <= peer * (1 + 1e-5)
    robust = {
        "worst, proved": f"{safest.policy_value:.1f}",
        "bound": f"{safest.bound:.1f}",
        "to 0.1%, s": met,
        "to the end, s": seconds,
        "status": str(safest.status),
        "RSOME worst": f"{peer:.1f}",
        "RSOME, s": peer_seconds,
    }

    def is_close(found: float, bound: float) -> bool:
        return found == bound or bound - found <= max(0.1 * found, 1e-3 * plan.policy_value)

    met, seconds, most = seconds_to(problem.regret, is_close, plan=plan, **within)
    regret = {
        "regret": f"{most.objective:.1f}",
        "bound": f"{most.bound:.1f}",
        "to the target, s": met,
        "to the end, s": seconds,
        "status": str(most.status),
    }
    return tuple({"model": case.name, **row} for row in (fixed, robust, regret))


def main(quick: bool) -> None:
    with warnings.catch_warnings(action="ignore"):
        rows = [measure(case) for case in cases(quick)]
    titles = ("A fixed plan's range", "The safest plan", "The regret of the best fit's plan")
    for title, table in zip(titles, zip(*rows, strict=True), strict=True):
        print_table(title, list(table))
