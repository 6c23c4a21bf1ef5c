"""Solves the user's policy at a model, warm, and puts what it finds in the pool."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pyomo_opcost.arrays import INF, Array
from pyomo_opcost.formulations import Instance
from pyomo_opcost.policy import Cell, Decision, PolicySolver
from pyomo_opcost.policy.diagnosis import no_best_policy
from pyomo_opcost.search.pool import Point, Pool, key_of
from pyomo_opcost.solvers import Settings
from pyomo_opcost.tolerances import FEASIBLE, GAP


class Evaluator:
    def __init__(self, instance: Instance, settings: Settings) -> None:
        self.instance, self.settings = instance, settings
        self.space, self.policy = instance.space, instance.policy
        self.structure = instance.structure
        self.pool = Pool(instance)
        self._solver, self._best_fit = PolicySolver(self.policy), key_of(np.zeros(self.space.size))
        self._cut_short: set[Point] = set()

    @property
    def nominal(self) -> Point:
        return self.pool.points.get(self._best_fit) or self.evaluate(np.zeros(self.space.size))

    def evaluate(self, z: Array, start: Array | None = None) -> Point:
        """`start` is a policy likely to be best."""
        if self.space.balls and not self.space.within_balls(z, FEASIBLE):
            z = self.space.into_balls(z)  # on a wide region, a solver's tolerance exceeds ours
        if key_of(z) not in self.pool.points:
            self._add(z, start)
        return self.pool.points[key_of(z)]

    def resume(self, point: Point) -> None:
        """Solve again where a share of the time ended a MILP, if there is time now."""
        if point in self._cut_short and not self.settings.expired:
            self._cut_short.remove(point)
            self._add(point.z, point.decision.x, point.decision.bound)

    def evaluate_within(self, z: Array, max_rise: float, start: Array | None = None) -> Point:
        """First takes back what a solver's tolerance lets a model stray past the cap."""
        if self.space.convex and 0 < max_rise < (rise := self.space.rise(z)):
            z = z * (max_rise / rise)  # within the cap, by convexity
        return self.evaluate(z, start)

    def require_policy(self, point: Point, where: str = "at the fitted predictions") -> Point:
        """The point, or the error that says why it has no best policy."""
        if not point.finite:
            raise no_best_policy(
                self.policy, point.predictions, point.decision, self.settings, where
            )
        return point

    def _add(self, z: Array, start: Array | None, bound: float = -INF) -> None:
        predictions = self.space.predictions(z)
        decision = self._decide(predictions, start, at_best_fit=not z.any())
        decision = replace(decision, bound=max(decision.bound, min(bound, decision.value)))
        # Rounding can leave a model just outside a ball, where it would beat the exact best fit.
        rise = max(self.space.rise(z), 0.0 if self.space.is_quadratic else -INF)
        self.pool.add(point := Point(z, rise, predictions, decision))
        if self.settings.with_grace().expired and decision.bound < decision.value:
            self._cut_short.add(point)

    def _decide(self, predictions: Array, start: Array | None, *, at_best_fit: bool) -> Decision:
        """A MILP's gap is a share of its value's move from the best fit, not of that value."""
        policy, pool, settings = self.policy, self.pool, self.settings.with_grace()
        if at_best_fit:
            gap = None if settings.rel_gap > GAP else 0.0  # only a caller may loosen this one
            return self._solver.solve(predictions, settings, start, gap)
        if not (policy.cell is Cell.OBJECTIVE and policy.is_integer and pool.pieces):
            return self._solver.solve(predictions, settings, start, 0.0)
        known = pool.pieces[int(np.argmin(pool.piece_values(predictions)))].x
        starts: list[Array] = [x for x in (start, known) if x is not None]
        start = min(starts, key=lambda x: policy.value(x, predictions))
        share, origin = settings.rel_gap / 4, self.nominal.value
        guess = share * abs(policy.value(start, predictions) - origin)
        found = self._solver.solve(predictions, settings, start, guess)
        needed = share * abs(found.value - origin)
        if needed < found.value - found.bound <= guess and not self.settings.expired:
            return self._solver.solve(predictions, settings, found.x, 0.0)
        return found
