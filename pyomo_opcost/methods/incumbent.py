"""Heuristics. They supply incumbents, and never a status."""

from __future__ import annotations

from pyomo_opcost.arrays import INF
from pyomo_opcost.errors import InfeasibleError
from pyomo_opcost.formulations import OPTIMISTIC, Draft, Goal, Piece
from pyomo_opcost.formulations.joint import JOINT
from pyomo_opcost.methods.cuts import unbounded_model
from pyomo_opcost.methods.response import respond
from pyomo_opcost.methods.search import Point, Search
from pyomo_opcost.methods.slopes import has_bounded_slopes
from pyomo_opcost.policy import Cell
from pyomo_opcost.policy.diagnosis import conflict
from pyomo_opcost.policy.solver import OutOfTimeError
from pyomo_opcost.solvers import Termination, solve


def first_point(search: Search) -> Point:
    """The best-fitting model under which some policy is feasible."""
    nominal = search.nominal
    if nominal.value < INF or not search.policy.predicted_rows.any():
        return search.require_policy(nominal, "at the fitted predictions")
    goal = Goal.trade_off(OPTIMISTIC, 0.0)
    draft = Draft(search.instance, goal, search.scale(goal))
    found = solve(draft.finish(JOINT.value(draft)), search.settings.auxiliary().with_grace())
    if found.termination is Termination.INFEASIBLE:
        raise InfeasibleError(
            "No policy is feasible under any allowed model. At the fitted predictions these "
            f"cannot all hold: {conflict(search.policy, nominal.predictions, search.settings)}."
        )
    if found.x is None:
        raise OutOfTimeError
    return search.require_policy(
        search.evaluate(draft.z.at(found.x)), "near the fitted predictions"
    )


def alternate(search: Search, goal: Goal, piece: Piece, rounds: int = 20) -> None:
    """Fit the model to a policy and the policy to the model, until neither moves."""
    score = INF
    for _ in range(rounds):
        found = respond(search, goal, [piece], search.settings.auxiliary().with_grace())
        if found.termination is Termination.UNBOUNDED and _holds_everywhere(search, goal.side):
            raise unbounded_model(search)
        if found.x is None:
            return
        point = search.evaluate(found.x, piece.x)
        if point.value == -INF and goal.side == OPTIMISTIC and not goal.is_budget:
            search.require_policy(point, "under a model that the bias allows")
        if not point.finite:
            return
        previous, score = score, goal.score(point.rise, point.value)
        last, piece = piece, search.piece_at(point)
        settled = abs(last(point.predictions) - point.value) <= 1e-12 * abs(point.value)
        if settled or score >= previous or search.settings.expired:
            return


def _holds_everywhere(search: Search, side: int) -> bool:
    """Whether each piece caps W under every model. A dual's does not where no policy is left."""
    if search.policy.cell is Cell.OBJECTIVE:
        return search.instance.family(side) is not None
    return has_bounded_slopes(search, side)
