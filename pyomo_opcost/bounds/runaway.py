"""Proves that the bias outgrows the loss, where no bound on the model could be derived.

Fixing the variables that a prediction multiplies leaves a convex program whose value is at least
the true one. On the pessimistic side those are variables of the relaxation's dual. If that program
is unbounded, so is the problem: whole policies recur along any ray of their relaxation.
"""

from __future__ import annotations

import numpy as np
from scipy import sparse

from pyomo_opcost.arrays import INF, Array
from pyomo_opcost.bounds.rays import falls_for_ever
from pyomo_opcost.errors import UnboundedError
from pyomo_opcost.formulations import OPTIMISTIC, Draft, Goal
from pyomo_opcost.policy import Cell, Policy, PolicySolver
from pyomo_opcost.policy.block import add_feasible_set, add_variables
from pyomo_opcost.policy.diagnosis import names
from pyomo_opcost.policy.dual import dual
from pyomo_opcost.policy.variants import recession, relaxed
from pyomo_opcost.program import Expr, dot
from pyomo_opcost.search.evaluator import Evaluator
from pyomo_opcost.search.method import Search
from pyomo_opcost.search.pool import Point
from pyomo_opcost.search.scaling import scale
from pyomo_opcost.search.slopes import slopes_in_z
from pyomo_opcost.search.unbounded import unbounded_model
from pyomo_opcost.solvers import Termination, solve
from pyomo_opcost.tolerances import FEASIBLE, SOLVER_NOISE, TIE

_FAR = 10.0
_MOST_AXES = 10
_RAY_LEVELS = (1.0, 1e4, 1e8, 1e12)  # as shares of the loss
_ROUGH_GAP = 1e-3


def runs_away(evaluator: Evaluator, goal: Goal, incumbent: Point) -> bool:
    """True only with a proof."""
    along = not goal.is_extreme and falls_for_ever(evaluator, goal, incumbent)
    return along or _has_unbounded_plan(evaluator, goal, incumbent.z)


def _has_unbounded_plan(evaluator: Evaluator, goal: Goal, start: Array) -> bool:
    """Tries the best policies at the model `start` and far around it."""
    space, policy, settings = evaluator.space, evaluator.policy, evaluator.settings.auxiliary()
    if space.links or (goal.side != OPTIMISTIC and policy.cell is Cell.MATRIX):
        return False
    inner = policy if goal.side == OPTIMISTIC else dual(relaxed(policy))
    axes = np.eye(space.size)[-_MOST_AXES:] * _FAR * space.loss_size**0.5
    solver, tried = PolicySolver(inner), set()
    for z in [start, *(start + axes), *(start - axes)]:
        if settings.expired or not space.within_balls(z, FEASIBLE):
            continue
        x = solver.solve(space.predictions(z), settings.with_grace()).x
        if x is None or x.tobytes() in tried:
            continue
        tried.add(x.tobytes())
        draft = Draft(evaluator.instance, goal, scale(evaluator, goal))
        if inner is not policy:
            add_feasible_set(draft.program, relaxed(policy), draft.predictions)
        program = draft.finish(_cost_with_factors_fixed(draft, relaxed(inner), x))
        if solve(program, settings).termination is Termination.UNBOUNDED:
            return True
    return False


def refuse_free_directions(evaluator: Evaluator, side: int) -> None:
    """Raise if some piece of W, which is the least of them, falls along a free direction."""
    slopes = None if evaluator.space.links else slopes_in_z(evaluator, side)
    bounded = slopes is not None and np.isfinite(slopes.reach).all()
    if (
        slopes is not None
        and (bounded or side == OPTIMISTIC)
        and slopes.reach[evaluator.space.free].any()
    ):
        raise unbounded_model(evaluator.space)


def refuse_rays(search: Search) -> None:
    """Raise if some allowed model makes a ray of the policy profitable."""
    evaluator, goal, policy = search.evaluator, search.goal, search.evaluator.policy
    boxed = np.isfinite(policy.lower) & np.isfinite(policy.upper)
    if not evaluator.structure.priced or policy.cell is Cell.MATRIX or boxed.all():
        return
    if evaluator.space.links and not goal.is_extreme:
        return
    # The nearest models come first: far out, a ball is lost in the solver's tolerances.
    levels = {min(goal.max_rise, share * evaluator.space.loss_size) for share in _RAY_LEVELS}
    for level in sorted(levels):
        found = search.ask(Goal.extreme(OPTIMISTIC, level), recession(policy), _ROUGH_GAP).incumbent
        if found is None or found.score > -SOLVER_NOISE * policy.units.value:
            continue
        if (ray := found.point.decision.x) is not None and evaluator.evaluate(
            found.point.z
        ).value == -INF:
            moving = np.flatnonzero(np.abs(ray) > TIE * policy.units.column)
            raise UnboundedError(
                "Under some allowed model the policy's objective improves without limit, along "
                f"{names(policy.columns, moving)}. Give those variables finite bounds."
            )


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
