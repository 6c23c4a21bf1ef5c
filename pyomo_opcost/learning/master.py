"""The master problem of SPO+ training: the loss with each maximum taken over known rivals only."""

from __future__ import annotations

import numpy as np
from scipy import linalg

from pyomo_opcost.arrays import Array, typical
from pyomo_opcost.learning.coordinates import Coordinates, spread
from pyomo_opcost.learning.instances import Instances
from pyomo_opcost.learning.interior import minimise
from pyomo_opcost.learning.oracle import prices
from pyomo_opcost.learning.pool import Pool
from pyomo_opcost.learning.specification import Linear, Specification
from pyomo_opcost.learning.terms import Maxima
from pyomo_opcost.solvers import Settings


class Master:
    """`linear` is its last solution, at first a least-squares fit, and `bound` its best bound."""

    def __init__(
        self, spec: Specification, X: Array, past: Instances, policies: Pool, rays: Pool
    ) -> None:
        self._spec, self._X, self._past = spec, X, past
        self._policies, self._rays = policies, rays
        self.bound = 0.0
        self.charge = 10.0
        """The price of the objective's fall along a ray."""
        policy, total = past.task.policy, float(past.weights.sum())
        reach = abs(policy.cost_slope).T @ policy.units.column
        self._reach = np.where(reach > 0, reach, typical(reach))  # the objective's slope in a cost
        size = float(np.mean(policy.units.prediction * self._reach))
        self._spread = float(np.mean(spread(spec, past.costs, past.weights) * self._reach))
        self._spread = max(self._spread, 1e-3 * size)
        paid = past.weights @ np.abs(prices(policy, past.costs) * past.best().x).sum(axis=1)
        self.floor = 1e-6 * float(paid + size * total)
        self._rows, self._weights, targets = X, past.weights, past.costs
        if X.ndim == 3:
            self._reach, targets = np.array([typical(self._reach)]), targets.reshape(-1, 1)
            self._rows = X.reshape(len(targets), -1)
            self._weights = np.repeat(past.weights, X.shape[1])
        self.linear = self._frame(self._spread * total, None, None).least_squares(targets)

    def reflected(self) -> Array:
        """2ĉ − c."""
        return 2 * self.linear.at(self._X) - self._past.costs

    def objective(self, losses: Array) -> float:
        return float(self._past.weights @ losses) + self._spec.penalty(self.linear.coef)

    def solve(self, tolerance: float, gap: float, settings: Settings) -> None:
        """To a relative gap of `tolerance`, from `linear`, whose own is guessed to be `gap`."""
        costs = self.reflected()
        unit = self.objective(self._policies.losses(costs) + self.charge * self._rays.losses(costs))
        if unit == 0:
            return
        pools = [(self._policies, 1.0), (self._rays, self.charge)]
        cuts = [(*pool.cuts(), factor) for pool, factor in pools if pool.rivals.shape[1] > 1]
        axes, rank = self._axes()
        frame = self._frame(max(unit, 1e-6 * self.floor), self.linear, axes)
        if not frame.size:  # every feature is zero, so all models predict alike
            self.bound = unit
            return
        smooth, maxima = frame.penalties()
        total = self._past.weights.sum()
        for slope, fixed, factor in cuts:
            scale, share = factor * total / frame.unit, self._past.weights / total
            offset = scale * ((slope @ costs[:, :, None])[:, :, 0] + fixed)
            slope = slope * (2 * scale * frame.step)
            if axes is None:
                design = frame.design.reshape(*costs.shape, -1)
                maxima.append(Maxima(slope @ design, offset, share))
            else:
                maxima.append(Maxima(slope @ axes[:, :rank], offset, share, features=frame.design))
        point = minimise(smooth, maxima, frame.size, tolerance, settings, gap)
        self.linear = frame.model(point.theta)
        self.bound = max(self.bound, point.bound * frame.unit)

    def _frame(self, unit: float, origin: Linear | None, axes: Array | None) -> Coordinates:
        # Each cost steps by what moves the objective as much as the spread, or the loss, does.
        step = max(self._spread, unit / self._past.weights.sum()) / self._reach
        return Coordinates(self._spec, self._rows, self._weights, step, unit, origin, axes)

    def _axes(self) -> tuple[Array | None, int]:
        """Directions among the indices, and how many of them, the first, tell policies apart.

        A network's node potentials, for one, change no choice. Leaving them out of the cuts saves
        time, and keeps the cuts' rounding from drowning a light penalty there.
        """
        if self._X.ndim == 3:
            return None, 0
        differences = np.vstack([self._policies.differences(), self._rays.differences()])
        triangle = np.linalg.qr(differences / self._reach, mode="r")
        _, singular, right = linalg.svd(triangle, lapack_driver="gesvd")
        return right.T, max(int(np.sum(singular > 1e-13 * singular[0])), 1)
