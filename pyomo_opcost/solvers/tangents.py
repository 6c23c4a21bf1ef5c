"""Convex quadratic programs on HiGHS alone, as a sequence of LPs or MILPs.

Each square xᵢ² becomes a variable that lies above the tangents taken so far. Every LP is a
relaxation, so its value is a valid bound, and the error falls about fourfold a round. HiGHS's own
QP solver takes no ball, cycles on flat directions, and is biased by its regularisation.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from pyomo_opcost.arrays import INF, Array, Indices, sum_by
from pyomo_opcost.program import Feature, StandardForm
from pyomo_opcost.solvers.base import Settings, Solution, Solver, Termination
from pyomo_opcost.solvers.highs import LinearModel

_ROUNDS = 200
_STEEPEST = 1e8
_ACCURACY = 1e-11
_WEIGHT = 1e3  # on tangent rows, so that HiGHS's feasibility tolerance leaves less of an error


def _run(form: StandardForm, settings: Settings) -> Solution:
    size, gap = len(form.cost), settings.rel_gap / 10
    squared = np.union1d(form.curvature.first, form.products.first)
    if not squared.size:
        return LinearModel.of(form).solve(settings, abs_gap=gap)
    model = LinearModel.of(_lifted(form, squared))
    every, reach = np.arange(len(squared)), 1.0
    last = Solution(Termination.STOPPED)
    for _ in range(_ROUNDS):
        if last.x is None:
            for sign in (-1, 1):
                _add_tangents(model, size, squared, every, np.full(len(squared), sign * reach))
        found = model.solve(settings, abs_gap=gap)
        if found.termination is Termination.UNBOUNDED and reach < _STEEPEST:
            reach *= 10
            continue
        if found.termination is Termination.STOPPED:
            break
        if found.x is None:
            return found
        x = found.x[:size]
        short = np.flatnonzero(x[squared] ** 2 - found.x[size:] > _ACCURACY * (1 + x[squared] ** 2))
        if not short.size or (last.x is not None and np.array_equal(x, last.x)):
            return replace(found, x=x)
        last = Solution(Termination.STOPPED, x, found.bound)
        _add_tangents(model, size, squared, short, x[squared[short]])
    return last


def _lifted(form: StandardForm, squared: Indices) -> StandardForm:
    """The linear program with one more variable for each square."""
    count, rows, objective = len(squared), form.products, form.curvature
    entries = (rows.coef, (rows.row, np.searchsorted(squared, rows.first)))
    extra = sparse.csr_array(entries, shape=(rows.size, count))
    cost = sum_by(np.searchsorted(squared, objective.first), objective.coef, count)
    return replace(
        form,
        cost=np.concatenate([form.cost, cost]),
        matrix=sparse.hstack([form.matrix, extra]),
        lower=np.concatenate([form.lower, np.zeros(count)]),
        upper=np.concatenate([form.upper, np.full(count, INF)]),
        integer=np.concatenate([form.integer, np.zeros(count, bool)]),
    )


def _add_tangents(
    model: LinearModel, size: int, squared: Indices, which: Indices, at: Array
) -> None:
    """s ≥ 2·at·x − at² for the chosen squares."""
    count = len(which)
    columns = np.concatenate([size + which, squared[which]])
    entries = (np.concatenate([np.ones(count), -2 * at]), (np.tile(np.arange(count), 2), columns))
    matrix = sparse.csr_array(entries, shape=(count, size + len(squared)))
    weight = _WEIGHT / (1 + np.abs(at))
    model.add_rows(sparse.diags_array(weight) @ matrix, -weight * at**2, np.full(count, INF))


HIGHS = Solver(
    "highs", frozenset({Feature.INTEGER, Feature.QUADRATIC_OBJECTIVE, Feature.QUADRATIC_ROW}), _run
)
