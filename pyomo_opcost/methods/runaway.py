"""Proves that the bias outgrows the loss, where no bound on the model could be derived.

Fixing the variables that a prediction multiplies leaves a convex program whose value is at least
the true one. On the pessimistic side those are variables of the relaxation's dual. If that program
is unbounded, so is the problem: whole policies recur along any ray of their relaxation.
"""

from __future__ import annotations

import numpy as np
from scipy import sparse

from pyomo_opcost.arrays import Array
from pyomo_opcost.formulations import OPTIMISTIC, Draft, Goal
from pyomo_opcost.methods.search import TOLERANCE, Search
from pyomo_opcost.policy import Cell, Policy, PolicySolver
from pyomo_opcost.policy.block import add_feasible_set, add_variables
from pyomo_opcost.policy.dual import dual
from pyomo_opcost.policy.variants import relaxed
from pyomo_opcost.program import Expr, dot
from pyomo_opcost.solvers import Termination, solve

_FAR = 10.0
_MOST_AXES = 10


def runs_away(search: Search, goal: Goal, start: Array) -> bool:
    """True only with a proof. Tries the best policies at the model `start` and far around it."""
    space, policy, settings = search.space, search.policy, search.settings.auxiliary()
    if space.links or (goal.side != OPTIMISTIC and policy.cell is Cell.MATRIX):
        return False
    inner = policy if goal.side == OPTIMISTIC else dual(relaxed(policy))
    axes = np.eye(space.size)[-_MOST_AXES:] * _FAR * space.loss_size**0.5
    solver, tried = PolicySolver(inner), set()
    for z in [start, *(start + axes), *(start - axes)]:
        if settings.expired or not space.within_balls(z, TOLERANCE):
            continue
        x = solver.solve(space.predictions(z), settings.with_grace()).x
        if x is None or x.tobytes() in tried:
            continue
        tried.add(x.tobytes())
        draft = Draft(search.instance, goal, search.scale(goal))
        if inner is not policy:
            add_feasible_set(draft.program, relaxed(policy), draft.predictions)
        program = draft.finish(_cost_with_factors_fixed(draft, relaxed(inner), x))
        if solve(program, settings).termination is Termination.UNBOUNDED:
            return True
    return False


def _cost_with_factors_fixed(draft: Draft, policy: Policy, x: Array) -> Expr:
    program, y = draft.program, draft.predictions
    fixed = np.diff(policy.cost_slope.indptr) > 0
    fixed[policy.cross.column] = True
    free, held = sparse.diags_array(1.0 * ~fixed), x * fixed
    rest = dot(free, add_variables(program, policy))
    body = dot(policy.matrix, rest + held) + dot(policy.row_gradients(held), y)
    sides = {"lower": policy.row_lower, "upper": policy.row_upper}
    program.constrain("policy", policy.rows, body, **sides, unit=policy.units.row)
    return dot(policy.cost, rest + held) + dot(policy.exposure(held), y) + policy.offset
