"""Runs a plan: an incumbent, bounds if they are needed, and then the exact method."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pyomo_opcost.arrays import INF
from pyomo_opcost.errors import UnboundedError
from pyomo_opcost.formulations import OPTIMISTIC, Goal, Instance, Piece, Region
from pyomo_opcost.formulations.bilevel import BILEVEL
from pyomo_opcost.formulations.envelope import ENVELOPE
from pyomo_opcost.formulations.kkt import KKT
from pyomo_opcost.methods.contraction import can_contract, contract
from pyomo_opcost.methods.cuts import solve_by_cuts, unbounded_model
from pyomo_opcost.methods.direct import solve_directly
from pyomo_opcost.methods.generation import solve_by_generation
from pyomo_opcost.methods.incumbent import alternate, first_point
from pyomo_opcost.methods.plan import TIGHTENING, Plan, make_plan
from pyomo_opcost.methods.region import derive_region, region_at, without_bounds
from pyomo_opcost.methods.search import Outcome, Search
from pyomo_opcost.methods.slopes import slopes_in_z
from pyomo_opcost.methods.tightening import solve_by_tightening
from pyomo_opcost.policy import Cell, Policy
from pyomo_opcost.policy.diagnosis import names
from pyomo_opcost.policy.solver import OutOfTimeError
from pyomo_opcost.policy.variants import recession

LADDER = (1e-2, 1.0, 1e2, 1e4, 1e6)


def run(search: Search, goal: Goal, plan: Plan) -> Outcome:
    """The outcome has no point, and the bound +∞, if no model meets a budget."""
    start = first_point(search)
    if start is search.nominal and search.admits(goal, start) and _is_settled(search, goal):
        return Outcome(
            start, goal.score(0.0, start.value) - goal.loss_weight * search.space.slop, "highs"
        )
    region, bound = None, -INF
    try:
        if plan.needs_bounds:
            if not find_incumbent(search, goal, plan):
                return Outcome(None, -INF if search.settings.expired else INF, plan.solver)
            if plan.method == TIGHTENING:
                _refuse_free_directions(search, goal)
                return _polished(search, goal, solve_by_tightening(search, goal, plan.formulation))
            region = proved_region(search, goal, plan)
            if can_contract(search, goal.side):
                region, outcome = contract(search, goal, region)
                if region is None:
                    return outcome
                bound = outcome.bound
        if plan.formulation is ENVELOPE:
            outcome = solve_by_cuts(search, goal, region)
        elif plan.formulation is BILEVEL and region is not None:
            outcome = solve_by_generation(search, goal, region)
        else:
            outcome = solve_directly(search, goal, plan.formulation, region)
    except OutOfTimeError:
        return Outcome(search.best(goal), bound, plan.solver)
    if region is not None and not goal.is_budget:
        bound = max(bound, goal.value_weight * region.least_value - search.space.slop)
    outcome = replace(outcome, bound=max(outcome.bound, bound))
    return _polished(search, goal, outcome) if plan.needs_bounds else outcome


def explore(search: Search, policy: Policy, goal: Goal, rel_gap: float) -> tuple[Search, Outcome]:
    """Solve a side question: the same regressions, on a policy derived from the user's."""
    settings = replace(search.settings.auxiliary(), rel_gap=rel_gap)
    side_search = Search(Instance(search.space, policy), settings)
    return side_search, run(side_search, goal, make_plan(side_search, goal, None))


def find_incumbent(search: Search, goal: Goal, plan: Plan) -> bool:
    """Bounds follow from an incumbent. For a budget, look for one among ever worse fits."""
    if _can_alternate(search):
        start = search.best(goal) or first_point(search)
        alternate(search, goal, search.piece_at(start))
    if search.best(goal) is None:
        for wider, region in ladder(search, goal.side):
            if region.least_value <= goal.max_value:
                run(search, wider, plan)
            if search.best(goal) is not None:
                break
    return search.best(goal) is not None


def ladder(search: Search, side: int) -> Iterator[tuple[Goal, Region]]:
    """Ever wider sets of models. The last is all of them, if a ball confines them."""
    whole = region_at(search, side, INF)
    for share in LADDER:
        wider = Goal.extreme(side, share * search.space.loss_size)
        if search.settings.expired:
            return
        if search.best(wider) is not None:
            region = region_at(search, side, wider.max_rise)
            if whole.finite and np.all(region.z.reach >= 0.9 * whole.z.reach):
                break
            yield wider, region
    if whole.finite:
        yield Goal.extreme(side, INF), whole


def proved_region(search: Search, goal: Goal, plan: Plan) -> Region:
    """Finite bounds that some optimal model obeys, or the error that says why there are none."""
    _refuse_free_directions(search, goal)
    family = None if search.space.links else search.instance.family(goal.side)
    slopes = None if family is None else slopes_in_z(search, goal.side)
    bounded = slopes is not None and bool(np.isfinite(slopes.reach).all())
    if goal.side == OPTIMISTIC and not (bounded or goal.is_budget):
        _refuse_rays(search, goal)
    exact = (
        (lambda level: _steepest_fall(search, goal, family, level)) if family and bounded else None
    )
    region = derive_region(search, goal, exact)
    if search.settings.expired:
        raise OutOfTimeError
    if plan.formulation is BILEVEL and region.least_value == -INF:
        raise without_bounds()
    if region.finite or (
        plan.formulation is KKT and search.policy.cell is Cell.RHS and not search.space.links
    ):
        return region
    if np.isfinite(search.space.linked(region.change).reach[search.policy.used]).all():
        return region
    raise unbounded_model(search) if search.space.free.any() else without_bounds()


def _is_settled(search: Search, goal: Goal) -> bool:
    """Whether the best fit, being admissible, is the answer."""
    fixed = not search.space.design[search.policy.used].any()
    return fixed or goal.value_weight == 0 or (goal.max_rise == 0 and search.space.has_unique_fit)


def _can_alternate(search: Search) -> bool:
    return not search.space.links and (search.instance.has_pieces or not search.policy.is_integer)


def _polished(search: Search, goal: Goal, outcome: Outcome) -> Outcome:
    """A global solver's model is only as good as its gap; the response to its policy is exact."""
    if outcome.point is None or search.instance.family(goal.side) is None or search.space.links:
        return outcome
    if not search.settings.expired:
        alternate(search, goal, search.piece_at(outcome.point))
    return replace(outcome, point=search.best(goal))


def _refuse_free_directions(search: Search, goal: Goal) -> None:
    slopes = None if search.space.links else slopes_in_z(search, goal.side)
    if slopes is not None and np.any(search.space.free & (slopes.reach > 0)):
        raise unbounded_model(search)


def _refuse_rays(search: Search, goal: Goal) -> None:
    """Raise if some allowed model makes a ray of the policy profitable."""
    policy = search.policy
    boxed = np.isfinite(policy.lower) & np.isfinite(policy.upper)
    if (
        policy.cell not in (Cell.OBJECTIVE, Cell.BOTH)
        or boxed.all()
        or (search.space.links and not goal.is_extreme)
    ):
        return
    # The nearest models come first: far out, a ball is lost in the solver's tolerances.
    levels = {min(goal.max_rise, share**2 * search.space.loss_size) for share in LADDER[1:]}
    for level in sorted(levels):
        point = explore(search, recession(policy), Goal.extreme(OPTIMISTIC, level), 1e-3)[1].point
        if point is None or point.decision.x is None or point.value > -1e-7 * policy.units.value:
            continue
        if search.evaluate(point.z).value == -INF:
            moving = np.flatnonzero(np.abs(point.decision.x) > 1e-9 * policy.units.column)
            raise UnboundedError(
                "Under some allowed model the policy's objective improves without limit, along "
                f"{names(policy.columns, moving)}. Give those variables finite bounds."
            )


def _steepest_fall(search: Search, goal: Goal, family: Policy, level: float) -> float:
    """The greatest fall of any one piece of W over a level, by a global solve of its own."""
    origin = search.space.origin
    slopes_only = replace(
        family, cost=-(family.cost_slope @ origin), offset=-float(family.offset_slope @ origin)
    )
    _, outcome = explore(search, slopes_only, Goal.extreme(OPTIMISTIC, level), 1e-2)
    if outcome.point is not None and outcome.point.decision.x is not None:
        x = outcome.point.decision.x
        exposure = family.exposure(x)
        offset = family.value(x, origin) - float(exposure @ origin)
        # The steepest policy is the one most likely to outgrow the loss, which would raise here.
        alternate(search, goal, Piece(goal.side * offset, goal.side * exposure), rounds=1)
    return -outcome.bound
