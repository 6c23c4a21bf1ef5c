"""A test that every policy able to beat the incumbent must pass.

A piece a + g·z beats the incumbent only if some z in the balls has rise(z) ≤ R and
a + g·z < T (or, at a fixed C1, does so for the weighted sum). For any multipliers τ > 0 on the
rise and ν ≥ 0 on the balls, minimising the Lagrangian over z gives

    gain(a, g) = T + τ·R − ν·level + Σᵢ (qᵢ + gᵢ)² / 4Dᵢ − a  >  0

with D and q the curvature and slope of τ·rise + ν·balls. With a piece's own multipliers the test
is exact for that piece. The gain is convex in g, which has as many entries as there are
coefficients.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import optimize

from pyomo_opcost.arrays import INF, Array
from pyomo_opcost.formulations import Goal
from pyomo_opcost.regression import Space
from pyomo_opcost.regression.fitting import Quadratic
from pyomo_opcost.search.pool import Point
from pyomo_opcost.tolerances import FEASIBLE, SOLVER_RESOLUTION


@dataclass(frozen=True)
class Target:
    """What a rival must achieve to beat the incumbent by more than the allowed gap."""

    goal: Goal
    rise: float
    value: float
    score: float

    @staticmethod
    def to_beat(goal: Goal, incumbent: Point, margin: float) -> Target:
        score = goal.score(incumbent.rise, incumbent.value) - margin
        if goal.is_budget:
            return Target(goal, score, goal.max_value, score)
        if goal.is_extreme:
            return Target(goal, goal.max_rise, score, score)
        return Target(goal, 0.0, score / goal.value_weight, score)

    @property
    def test(self) -> Goal:
        """A goal that any piece can be fitted to, and whose multipliers make its test exact."""
        goal = self.goal
        return Goal.extreme(goal.side, max(self.rise, 0.0)) if goal.is_budget else goal


@dataclass(frozen=True)
class Majorant:
    """gain = level + Σ (shift + g)²·weight − a."""

    level: float
    shift: Array
    weight: Array
    price: float
    """How much the goal's score can fall for each unit of gain."""

    def __call__(self, g: Array) -> float:
        return self.level + float(self.weight @ (self.shift + g) ** 2)

    def gradient(self, g: Array) -> Array:
        return 2 * self.weight * (self.shift + g)


def majorant_at(space: Space, target: Target, g: Array, z: Array) -> Majorant | None:
    """The test that is exact for a piece with gradient g whose best model is z.

    None if the multipliers leave some direction without curvature.
    """
    goal = target.goal
    rise = Quadratic(space.quadratic.curvature, space.quadratic.slope, -target.rise)
    fixed = not (goal.is_extreme or goal.is_budget)
    total = Quadratic(np.zeros(space.size), np.zeros(space.size))
    if fixed:
        total = total.plus(1 / goal.value_weight, rise)
    touching = [
        b
        for b in space.balls
        if b(z) > -FEASIBLE * (b.curvature @ z**2 - b.level + abs(b.slope @ z))
    ]
    capped = not fixed and target.rise < INF
    active, weights = ([rise] if capped else []) + touching, np.zeros(1)
    if active:
        normals = np.column_stack([constraint.gradient(z) for constraint in active])
        lengths = np.linalg.norm(normals, axis=0)
        if not lengths.all():
            return None
        weights = optimize.nnls(normals / lengths, -g - total.gradient(z))[0] / lengths
        for weight, constraint in zip(weights.tolist(), active, strict=True):
            total = total.plus(weight, constraint)
    held = ~space.free  # no piece has a slope along a free direction, or there is no optimum
    if np.any(total.curvature[held] <= SOLVER_RESOLUTION * total.curvature.max()) or (
        goal.is_budget and not weights[0]
    ):
        return None
    weight = np.divide(0.25, total.curvature, out=np.zeros(space.size), where=held)
    price = 1 / float(weights[0]) if goal.is_budget else goal.value_weight
    return Majorant(target.value - total.level, total.slope, weight, price)
