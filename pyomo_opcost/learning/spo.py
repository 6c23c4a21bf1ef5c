"""Training under the SPO+ loss of Elmachtoub and Grigas, by policy generation.

With v(x, c) the objective and x* the best policy at the true costs c, an instance's loss is

    max over policies x of  v(x*, 2ĉ − c) − v(x, 2ĉ − c).

Each policy gives a linear cut. The master problem takes the maximum over a few rivals for each
instance, so its optimum is a lower bound. Solving every instance at 2ĉ − c gives the exact loss,
an upper bound, and new rivals. Between those passes, rivals come from the pool for nothing.

If the feasible set has a ray r, the loss is infinite unless v does not fall along r at 2ĉ − c.
The master charges a multiple of the fall. Any multiple keeps the lower bound valid, and it is
raised until no instance is unbounded.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pyomo_opcost.arrays import INF, Array, Mask, typical
from pyomo_opcost.errors import UnboundedError, listing
from pyomo_opcost.learning.coordinates import Coordinates
from pyomo_opcost.learning.instances import Instances
from pyomo_opcost.learning.interior import FLOOR, minimise
from pyomo_opcost.learning.oracle import Oracle, values
from pyomo_opcost.learning.pool import Pool
from pyomo_opcost.learning.specification import REL_GAP, Specification, Trained, linear
from pyomo_opcost.learning.terms import Maxima
from pyomo_opcost.policy.diagnosis import names
from pyomo_opcost.policy.solver import OutOfTimeError
from pyomo_opcost.policy.variants import recession
from pyomo_opcost.solvers import Settings

_FIRST_RIVALS = 8
_MORE_RIVALS = 3
_FIRST_MISS = 0.1
_NEARLY_DONE = 3e-3
_FINEST = 1e-9
_HIGHEST_CHARGE = 1e9


class SpoTraining:
    def __init__(self, spec: Specification, X: Array, past: Instances, settings: Settings) -> None:
        self._spec, self._X, self._past, self._settings = spec, X, past, settings
        policy, (count, size) = past.task.policy, past.costs.shape
        best = past.best(settings.deadline).x
        self.policies = Pool(policy, best)
        self.rays = Pool(recession(policy), np.zeros_like(best))
        self._oracle, self._charge = past.task.oracle(settings.deadline), 10.0
        self._step, self._value = _sizes(past)
        self._unit = self._value * float(past.weights.sum())
        rows, weights, targets = X, past.weights, past.costs
        if X.ndim == 3:
            self._step = np.array([typical(self._step)])
            rows, weights = X.reshape(count * size, -1), np.repeat(weights, size)
            targets = targets.reshape(-1, 1)
        self._frame = Coordinates(spec, rows, weights, targets, self._step, self._unit)
        self._penalties = self._frame.penalties()
        self._theta, self._bound = np.zeros(self._frame.size), 0.0

    def run(self) -> Trained:
        best = Trained(*self._frame.model(self._theta), INF, 0.0, FLOOR * self._unit)
        self.policies.enlist(self.policies.candidates(self._reflected(), _FIRST_RIVALS))
        stalled, missed = 0, _FIRST_MISS
        if self._settings.deadline == INF:  # else the least-squares fit is the first incumbent
            self._solve_over_pool(missed, missed / 100)
        while stalled < 3:
            try:
                objective, missed = self._evaluate()
            except OutOfTimeError:
                if best.objective == INF:
                    raise
                break
            if objective < best.objective:
                coef, intercept = self._frame.model(self._theta)
                best = replace(best, coef=coef, intercept=intercept, objective=objective)
            if replace(best, bound=self._bound).gap <= REL_GAP:
                break
            stalled = stalled + 1 if missed <= _FINEST else 0
            self.policies.enlist(self.policies.candidates(self._reflected(), _MORE_RIVALS))
            self._solve_over_pool(missed, missed / 10 if missed > _NEARLY_DONE else _FINEST)
        return replace(best, bound=min(self._bound, best.objective))

    def _reflected(self) -> Array:
        """2ĉ − c at the current coefficients."""
        return 2 * linear(self._X, *self._frame.model(self._theta)) - self._past.costs

    def _objective(self, losses: Array) -> float:
        penalty = self._spec.penalty(self._frame.model(self._theta)[0])
        return float(self._past.weights @ losses) + penalty

    def _missed(self, known: Array, actual: Array) -> float:
        """The share of the objective that the rivals leave out."""
        excess = float(self._past.weights @ np.maximum(actual - known, 0.0))
        return excess / max(self._objective(np.maximum(actual, known)), FLOOR * self._unit)

    def _evaluate(self) -> tuple[float, float]:
        """Solve each instance. Returns the exact objective, and the share that the pool missed."""
        pool, policy, costs = self.policies, self._past.task.policy, self._reflected()
        pool.enlist(pool.candidates(costs, 1))
        starts = pool.best_rivals(costs)
        found = self._oracle.best(costs, starts)
        x = np.where(found.bounded[:, None], found.x, starts)
        reference = values(policy, self._past.best().x, costs)
        known, actual = (reference - values(policy, rival, costs) for rival in (starts, x))
        pool.enlist_new(x)
        if not found.bounded.all():
            self._add_rays(costs, ~found.bounded)
            return INF, _NEARLY_DONE
        losses = np.maximum(np.maximum(actual + found.doubt, known), 0.0)
        return self._objective(losses), self._missed(known, actual)

    def _add_rays(self, costs: Array, unbounded: Mask) -> None:
        policy, pool = self._past.task.policy, self.rays
        rays = np.zeros((len(costs), len(policy.cost)))
        rays[unbounded] = (
            Oracle(recession(policy), self._settings.deadline).best(costs[unbounded]).x
        )
        known = pool.advantage(costs, pool.rivals).max(axis=1)
        pool.enlist_new(rays)
        # Either the master accepted a fall that it knew of, or there is nothing new to tell it.
        if np.all(pool.advantage(costs, pool.rivals).max(axis=1) <= 2 * known + 1e-300):
            self._charge *= 10
        if self._charge > _HIGHEST_CHARGE:
            raise UnboundedError(
                "No linear model gives a finite SPO+ loss: at twice the predictions minus the "
                f"costs of row {listing(self._past.rows[unbounded])}, the objective improves "
                f"without limit along {names(policy.columns, np.flatnonzero(rays.any(axis=0)))}. "
                "Bound those variables."
            )

    def _solve_over_pool(self, missed: float, accuracy: float) -> None:
        """Solve the master, and take rivals from the pool, until the pool has little to add."""
        pool = self.policies
        while not self._settings.expired:
            self._solve_master(accuracy, min(max(30 * missed, 1e-2), 1.0))
            costs = self._reflected()
            more = pool.candidates(costs, _MORE_RIVALS)
            known, actual = (pool.advantage(costs, p).max(axis=1) for p in (pool.rivals, more))
            missed = self._missed(known, actual)
            if missed <= accuracy:
                return
            pool.enlist(more)

    def _solve_master(self, tolerance: float, gap: float) -> None:
        smooth, maxima = self._penalties
        terms = [*maxima, self._term(self.policies, 1.0)]
        if self.rays.rivals.shape[1] > 1:
            terms.append(self._term(self.rays, self._charge))
        point = minimise(smooth, terms, self._theta, tolerance, self._settings, gap=gap)
        self._theta, self._bound = point.theta, max(self._bound, point.bound * self._unit)

    def _term(self, pool: Pool, factor: float) -> Maxima:
        """The cuts as functions of θ."""
        past, frame = self._past, self._frame
        slope, fixed = (part * (factor / self._value) for part in pool.cuts())
        reflected = 2 * frame.start.reshape(past.costs.shape) - past.costs
        offset = (slope @ reflected[:, :, None])[:, :, 0] + fixed
        slope, share = slope * (2 * self._step), past.weights / past.weights.sum()
        if self._X.ndim == 3:
            return Maxima(slope @ frame.design.reshape(*past.costs.shape, -1), offset, share)
        return Maxima(slope, offset, share, features=frame.design)


def _sizes(past: Instances) -> tuple[Array, float]:
    """A usual change in each cost, and the change in the objective that it makes."""
    policy = past.task.policy
    reach = abs(policy.cost_slope).T @ policy.units.column
    reach = np.where(reach > 0, reach, typical(reach))
    spread = np.maximum(past.costs.std(axis=0), 1e-6 * policy.units.prediction)
    if not np.ptp(past.costs, axis=0).any():
        spread = policy.units.prediction
    value = float(np.mean(spread * reach))
    return value / reach, value
