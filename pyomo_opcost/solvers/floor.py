"""Keeps the relaxation of a program with SOS1 pairs bounded.

When that relaxation is unbounded, SCIP can drop the branch and call a worse point optimal. So
solve  min max(objective, floor)  instead. An optimum above the floor is the program's own.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import sparse

from pyomo_opcost.arrays import INF
from pyomo_opcost.program import StandardForm, constant
from pyomo_opcost.program.expression import concatenate
from pyomo_opcost.solvers.base import Settings, Solution, Termination

_FLOORS = (-1e3, -1e6)  # the objective is scaled to about 1


def solve_above_floor(
    form: StandardForm, settings: Settings, run: Callable[[StandardForm, Settings], Solution]
) -> Solution:
    for floor in _FLOORS:
        found = run(_floored(form, floor), settings)
        x = None if found.x is None else found.x[:-1]
        if found.bound > 0.999 * floor:
            return replace(found, x=x)
        if found.termination is not Termination.OPTIMAL:
            return replace(found, x=x, bound=-INF)
    return Solution(Termination.UNBOUNDED)


def _floored(form: StandardForm, floor: float) -> StandardForm:
    """min t  s.t.  objective ≤ t and floor ≤ t."""
    return replace(
        form,
        cost=np.append(0 * form.cost, 1.0),
        curvature=constant(0.0),
        matrix=sparse.block_array(
            [[form.matrix, None], [form.cost[None], -np.ones((1, 1))]], format="csr"
        ),
        products=concatenate([form.products, form.curvature]),
        row_lower=np.append(form.row_lower, -INF),
        row_upper=np.append(form.row_upper, 0.0),
        lower=np.append(form.lower, floor),
        upper=np.append(form.upper, INF),
        integer=np.append(form.integer, False),
        unit=np.append(form.unit, 1.0),
    )
