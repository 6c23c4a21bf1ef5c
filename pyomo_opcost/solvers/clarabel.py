"""Clarabel, for continuous convex programs."""

from typing import Any

import clarabel
import numpy as np
from scipy import sparse

from pyomo_opcost.arrays import INF, Array, Sparse, sum_by
from pyomo_opcost.program import Feature, StandardForm
from pyomo_opcost.solvers.base import (
    Settings,
    Solution,
    Solver,
    SolverChoiceError,
    Termination,
    watched,
)

VERDICTS = {
    "PrimalInfeasible": Termination.INFEASIBLE,
    "AlmostPrimalInfeasible": Termination.INFEASIBLE,
    "DualInfeasible": Termination.UNBOUNDED,
    "AlmostDualInfeasible": Termination.UNBOUNDED,
}
_TOLERANCE = 1e-10
_TRUSTED_RESIDUAL = 1e-8


def _run(form: StandardForm, settings: Settings) -> Solution:
    size = len(form.cost)
    diagonal = 2 * sum_by(form.curvature.first, form.curvature.coef, size)
    hessian = sparse.csc_matrix((diagonal, np.arange(size), np.arange(size + 1)), (size, size))
    matrix, sides, cones = _cones(form)
    found = run_clarabel(hessian, form.cost, matrix, sides, cones, settings)
    status = str(found.status)
    if status in VERDICTS:
        return Solution(VERDICTS[status])
    x = np.array(found.x)
    if not np.all(np.isfinite(x)) or found.r_prim > 1e-6:
        return Solution(Termination.STOPPED)
    # The dual objective bounds the optimum only up to residual·x, however small the residual is.
    residual = diagonal * x + form.cost + matrix.T @ np.array(found.z)
    bound = min(found.obj_val_dual, found.obj_val) - float(np.abs(residual) @ np.abs(x))
    bound = bound if found.r_dual <= _TRUSTED_RESIDUAL else -INF
    solved = status in ("Solved", "AlmostSolved")
    return Solution(Termination.OPTIMAL if solved else Termination.STOPPED, x, bound)


def run_clarabel(
    hessian: Sparse, cost: Array, matrix: Sparse, sides: Array, cones: list[Any], settings: Settings
) -> Any:
    solver = clarabel.DefaultSolver(hessian, cost, matrix, sides, cones, _options(settings))
    with watched(settings) as should_stop:
        solver.set_termination_callback(lambda _: should_stop())
        return solver.solve()


def _options(settings: Settings) -> Any:
    options = clarabel.DefaultSettings()
    options.verbose, options.time_limit = settings.tee, settings.seconds_left
    options.tol_gap_abs = options.tol_gap_rel = options.tol_feas = _TOLERANCE
    for name, value in settings.options.items():
        try:
            setattr(options, name, value)
        except (AttributeError, TypeError, OverflowError) as error:
            raise SolverChoiceError(f"Clarabel refuses the option {name}={value!r}.") from error
    return options


def _cones(form: StandardForm) -> tuple[Sparse, Array, list[Any]]:
    """(A, b, K) with b − Ax in K. Rows and bounds are treated alike, as sides of [matrix; I]."""
    size, entries = len(form.cost), form.matrix.tocoo()
    row = np.concatenate([entries.row, len(form.row_lower) + np.arange(size)])
    column = np.concatenate([entries.col, np.arange(size)])
    value = np.concatenate([entries.data, np.ones(size)])
    lower = np.concatenate([form.row_lower, form.lower])
    upper = np.concatenate([form.row_upper, form.upper])
    linear = np.ones(len(lower), bool)
    linear[form.products.row] = False
    equal = lower == upper
    blocks, cones = [], []
    for chosen, sign, side, cone in (
        (equal, 1, upper, clarabel.ZeroConeT),
        (linear & ~equal & (upper < INF), 1, upper, clarabel.NonnegativeConeT),
        (~equal & (lower > -INF), -1, lower, clarabel.NonnegativeConeT),
    ):
        if chosen.any():
            keep = chosen[row]
            place = (np.cumsum(chosen) - 1)[row[keep]]
            blocks.append((place, column[keep], sign * value[keep], sign * side[chosen]))
            cones.append(cone(int(chosen.sum())))
    for i in np.flatnonzero(~linear).tolist():
        blocks.append(_second_order(form, i, column[row == i], value[row == i]))
        cones.append(clarabel.SecondOrderConeT(len(blocks[-1][3])))
    if not blocks:
        return sparse.csc_matrix((1, size)), np.ones(1), [clarabel.NonnegativeConeT(1)]
    starts = np.cumsum([0] + [len(block[3]) for block in blocks])
    rows = np.concatenate([block[0] + start for block, start in zip(blocks, starts, strict=False)])
    columns, values, sides = (np.concatenate([block[k] for block in blocks]) for k in (1, 2, 3))
    return sparse.csc_matrix((values, (rows, columns)), (len(sides), size)), sides, cones


def _second_order(form: StandardForm, i: int, columns: Any, values: Array) -> tuple[Any, ...]:
    """Row i, ‖w‖² ≤ s with s = upper − a·x, as ‖((s − 1)/2, w)‖ ≤ (s + 1)/2."""
    terms, upper = form.products.row == i, form.row_upper[i]
    count = int(terms.sum())
    return (
        np.concatenate([np.repeat([0, 1], len(columns)), 2 + np.arange(count)]),
        np.concatenate([columns, columns, form.products.first[terms]]),
        np.concatenate([values / 2, values / 2, np.sqrt(form.products.coef[terms])]),
        np.concatenate([[(upper + 1) / 2, (upper - 1) / 2], np.zeros(count)]),
    )


CLARABEL = Solver("clarabel", frozenset({Feature.QUADRATIC_OBJECTIVE, Feature.QUADRATIC_ROW}), _run)
