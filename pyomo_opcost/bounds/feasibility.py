"""Whether every good model has a feasible policy, without which an end of a range is infinite.

It does if the greatest, over the good models, of the least total violation of the rows is zero.
That is an end of a range too, for a policy that is always feasible.
"""

from __future__ import annotations

from collections.abc import Iterator

from pyomo_opcost.arrays import INF
from pyomo_opcost.certificate import Certificate
from pyomo_opcost.formulations import Goal, Structure
from pyomo_opcost.policy import Cell
from pyomo_opcost.policy.variants import elastic
from pyomo_opcost.search.method import Declined, Effort, Method, Role, Search, Step
from pyomo_opcost.search.pool import Point
from pyomo_opcost.search.slopes import has_bounded_slopes
from pyomo_opcost.tolerances import FEASIBLE, SOLVER_RESOLUTION


class Feasibility(Method):
    name = "feasibility"
    role = Role.ASSISTS

    def declines(self, structure: Structure, goal: Goal) -> str | None:
        at_risk = goal.total and structure.cell is not Cell.OBJECTIVE
        return None if at_risk else "no model is without a policy, or none such counts"

    def effort(self, structure: Structure, goal: Goal) -> Effort:
        return Effort.OPEN_ENDED

    def steps(self, search: Search) -> Iterator[Step]:
        if not all_feasible(search):
            yield Declined("Some good model may have no feasible policy.")


def all_feasible(search: Search) -> bool:
    """True only with a proof. A model that shows otherwise is left in the pool."""
    evaluator, goal, policy = search.evaluator, search.goal, search.evaluator.policy
    if is_covered(search) or has_bounded_slopes(evaluator, goal.side):
        evaluator.pool.feasible.add(goal)
        return True

    def is_barren(certificate: Certificate[Point]) -> bool:
        found = certificate.incumbent
        violated = found is not None and found.point.value > SOLVER_RESOLUTION
        return violated and found is not None and evaluator.evaluate(found.point.z).value == INF

    loose = elastic(policy, policy.predicted_rows)
    worst = search.ask(Goal.extreme(goal.side, goal.max_rise), loose, enough=is_barren)
    if is_barren(worst) or worst.bound < -FEASIBLE:
        return False
    evaluator.pool.feasible.add(goal)
    return True


def is_covered(search: Search) -> bool:
    """Whether a bound on the models that have a policy is one on the whole goal."""
    goal, evaluator = search.goal, search.evaluator
    safe = not goal.total or evaluator.structure.cell is Cell.OBJECTIVE
    return safe or search.certificate.bound > -INF or goal in evaluator.pool.feasible
