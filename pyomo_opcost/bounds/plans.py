"""The integer plans from which a slice chooses. Any plan gives a valid ceiling."""

from __future__ import annotations

import numpy as np

from pyomo_opcost.arrays import INF, Array, norm
from pyomo_opcost.bounds.outline import Outline
from pyomo_opcost.bounds.slices import Slice
from pyomo_opcost.formulations import OPTIMISTIC
from pyomo_opcost.policy import Decision, PolicySolver
from pyomo_opcost.policy.variants import with_integers_fixed
from pyomo_opcost.tolerances import WHOLE

_MOST_TRIED = 25
_CAUTION = (1.0, 0.5)  # shares of the way from the worst model to each prediction's own extreme
_ROUGH = 0.05  # of the move so far: a plan needs no proof


class Plans:
    def __init__(self, view: Outline) -> None:
        self._view, self._evaluator = view, view.search.evaluator
        self._policy, self._settings = self._evaluator.policy, view.search.settings.auxiliary()
        self._known: dict[bytes, tuple[Array, PolicySolver]] = {}
        self._whole = PolicySolver(self._policy)
        # The dual of the relaxation has no integers.
        self._matter = self._policy.is_integer and view.search.goal.side != OPTIMISTIC
        for point in self._evaluator.pool.points.values():
            self.add(point.decision.x)

    def add(self, x: Array | None) -> None:
        if x is not None and self._matter and (key := self._key(x)) not in self._known:
            self._known[key] = x, PolicySolver(with_integers_fixed(self._policy, x))

    def make_for(self, part: Slice, plan: Array, places: Array) -> None:
        """Plan for more than any one model asks, since a plan has to serve them all."""
        if not self._matter:
            return
        line, incumbent = self._view.line(part), self._view.search.require_incumbent()
        slopes = (self._decide(plan, u).gradient for u in places)
        harm = np.sign(next((s for s in slopes if s is not None), 0 * line.centre))
        harm = np.where(harm == 0, np.sign(line.axes[:, 0]), harm)
        corner = line.centre + harm * (part.support(harm[:, None] * line.axes) + line.error)
        gap = _ROUGH * abs(incumbent.value - self._evaluator.nominal.value)
        for share in _CAUTION:
            predictions = share * corner + (1 - share) * line.at(places[0])
            self.add(self._whole.solve(predictions, self._settings, None, gap).x)

    def best(self, places: Array, plan: Array) -> Array:
        """The plan whose worst case over these models is least. It is `plan` on a tie."""
        if not self._matter:
            return plan
        self.add(plan)
        order, least = list(places), INF
        for x in [plan, *(x for x, _ in reversed(list(self._known.values())[-_MOST_TRIED:]))]:
            worst = -INF
            for k, u in enumerate(order):
                worst = max(worst, self._decide(x, u).value - self._view.penalty(u))
                if worst >= least:
                    order.insert(0, order.pop(k))  # it may rule out the next plan too
                    break
            else:
                plan, least = plan if self._key(x) == self._key(plan) else x, worst
        return plan

    def crossing(self, plan: Array, places: Array) -> tuple[Array, float] | None:
        """The plane at which this plan and the best for its worst model cost the same."""
        rival, worst = self.best(places[:1], plan), places[0]
        if rival is plan:
            return None
        own, other = self._decide(plan, worst), self._decide(rival, worst)
        if own.gradient is None or other.gradient is None:
            return None
        space, shape = self._evaluator.space, self._view.shape
        slope = space.pull_back(own.gradient - other.gradient, shape.at(worst)) @ shape.axes
        if not (length := norm(slope)):
            return None
        limit = (float(slope @ worst) - (own.value - other.value)) / length
        beyond = np.min(places @ slope) / length < limit - WHOLE
        return (slope / length, limit) if beyond and abs(limit) < 1 else None

    def _decide(self, plan: Array, u: Array) -> Decision:
        self.add(plan)
        predictions = self._evaluator.space.predictions(self._view.shape.at(u))
        return self._known[self._key(plan)][1].solve(predictions, self._settings)

    def _key(self, x: Array) -> bytes:
        return x[self._policy.integer].tobytes()
