"""How V moves with the predictions near one model, and how far it bends away from that."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from pyomo_opcost.analysis.call import Call
from pyomo_opcost.arrays import INF, Array, Mask
from pyomo_opcost.certificate import Certificate
from pyomo_opcost.engine import Run, advance_all, choices
from pyomo_opcost.errors import DataError, OpCostError, SolverError
from pyomo_opcost.formulations import Goal, Instance
from pyomo_opcost.policy import Cell, PolicySolver
from pyomo_opcost.policy.variants import with_integers_fixed
from pyomo_opcost.regression import Space
from pyomo_opcost.search.evaluator import Evaluator
from pyomo_opcost.search.pool import Point
from pyomo_opcost.solvers import choose_solver


def policy_only(call: Call) -> None:
    """The policy alone always runs on HiGHS, but a misspelt choice should not pass unseen."""
    choose_solver(set(), call.settings.solver)
    if call.method is not None:
        raise DataError("This call solves only the policy, so it has no `method` to choose.")


def marginal_costs(evaluator: Evaluator) -> Array:
    """dV/dŷ at the best fit, with the integers fixed."""
    policy, point = evaluator.policy, evaluator.require_policy(evaluator.nominal)
    decision = point.decision
    if policy.is_integer and policy.cell is not Cell.OBJECTIVE:
        assert decision.x is not None
        solver = PolicySolver(with_integers_fixed(policy, decision.x))
        decision = solver.solve(point.predictions, evaluator.settings.with_grace(2.0))
    if decision.gradient is None:
        raise SolverError("The best plan is infeasible once its integers are rounded and fixed.")
    return decision.gradient


class Bend:
    """V less its tangent at the best fit. Each link is replaced by its own tangent."""

    def __init__(self, evaluator: Evaluator, gradient: Array) -> None:
        policy = evaluator.policy
        tilted = replace(policy, offset_slope=policy.offset_slope - gradient)
        space = _straightened(evaluator.space, policy.used)
        self._evaluator = Evaluator(Instance(space, tilted), evaluator.settings.auxiliary())
        self._origin = self._evaluator.evaluate(np.zeros(space.size), evaluator.nominal.decision.x)

    def at(self, z: Array) -> float:
        return self._evaluator.evaluate(z, self._origin.decision.x).value - self._origin.value

    def most(self, side: int, slack: float, enough: Callable[[float, float], bool]) -> float:
        """A proved limit on how far V passes its tangent toward this side, over the good models.

        The search stops once `enough(found, proved)`, or when its time is up.
        """
        evaluator, goal, start = self._evaluator, Goal.end(side, slack), side * self._origin.value

        def settled(certificate: Certificate[Point]) -> bool:
            found = certificate.incumbent
            return found is not None and enough(start - found.score, start - certificate.bound)

        with suppress(OpCostError):  # no proof is a valid outcome here
            methods = choices(evaluator.instance, goal)
            run = Run(evaluator, goal, methods, evaluator.settings, enough=settled)
            advance_all([run])
            if run.point is not None and run.point.finite and not run.verdict.conflicts:
                return max(start - run.verdict.bound, 0.0)
        return INF


def _straightened(space: Space, used: Mask) -> Space:
    forecasts, start = [], 0
    for forecast in space.forecasts:
        f = space.origin[start : (start := start + len(forecast.labels))]
        if (link := forecast.link) is not None:
            rows, slope = forecast.rows, link.slope(f)
            offset = link.value(f) + slope * (forecast.offset - f)
            forecast = replace(forecast, rows=slope[:, None] * rows, offset=offset, link=None)
        forecasts.append(forecast)
    return Space(space.fittings, forecasts, used) if space.links else space
