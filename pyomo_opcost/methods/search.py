"""The state that the methods share within one call: a warm policy solver and what it has found."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pyomo_opcost.arrays import INF, Array, norm
from pyomo_opcost.formulations import Goal, Instance, Piece, Scale
from pyomo_opcost.policy import Cell, Decision, PolicySolver
from pyomo_opcost.policy.diagnosis import no_best_policy
from pyomo_opcost.policy.rule import Rule
from pyomo_opcost.regression import Box
from pyomo_opcost.solvers import Settings

TOLERANCE = 1e-7
"""How far, relatively, a model may stray past the ball or a cap and still count."""


@dataclass(frozen=True)
class Point:
    """A model, with the best policy at its predictions."""

    z: Array
    rise: float
    predictions: Array
    decision: Decision

    @property
    def value(self) -> float:
        return self.decision.value

    @property
    def finite(self) -> bool:
        return self.decision.x is not None


@dataclass(frozen=True)
class Outcome:
    """What a method claims: a point, if it found one, and a lower bound on the goal's score."""

    point: Point | None
    bound: float
    solver: str
    proposal: Point | None = None
    """The model that the solver proposed, which may be worse than `point`."""


class Search:
    def __init__(self, instance: Instance, settings: Settings) -> None:
        self.instance, self.settings = instance, settings
        self.space, self.policy = instance.space, instance.policy
        self.pieces: list[Piece] = []
        self.walls: list[Piece] = []
        self.rules: list[Rule] = []
        self.slopes: dict[int, Box] = {}
        self._points: dict[bytes, Point] = {}
        self._keys: list[Array] = []
        self._solver = PolicySolver(self.policy)

    @cached_property
    def nominal(self) -> Point:
        return self.evaluate(np.zeros(self.space.size))

    def evaluate(self, z: Array, start: Array | None = None) -> Point:
        """Solve the user's policy at this model. `start` is a policy likely to be best."""
        if self.space.balls and not self.space.within_balls(z, TOLERANCE):
            z = self.space.into_balls(z)  # on a wide region, a solver's tolerance exceeds ours
        key = (z + 0.0).tobytes()
        if key not in self._points:
            predictions = self.space.predictions(z)
            if self.policy.cell is Cell.OBJECTIVE and self.policy.is_integer and self.pieces:
                known = self.pieces[int(np.argmin(self.piece_values(predictions)))].x
                starts: list[Array] = [x for x in (start, known) if x is not None]
                start = min(starts, key=lambda x: self.policy.value(x, predictions))
            decision = self._solver.solve(predictions, self.settings.with_grace(), start)
            self._points[key] = Point(z, self.space.rise(z), predictions, decision)
            self._remember(self._points[key])
        return self._points[key]

    def probe(self, z: Array) -> Decision:
        """Solve the policy at a model that is not a candidate."""
        return self._solver.solve(self.space.predictions(z), self.settings.with_grace())

    def require_policy(self, point: Point, where: str) -> Point:
        """The point, or the error that says why it has no best policy."""
        if not point.finite:
            raise no_best_policy(
                self.policy, point.predictions, point.decision, self.settings, where
            )
        return point

    def piece_at(self, point: Point) -> Piece:
        decision = point.decision
        assert decision.x is not None
        assert decision.gradient is not None
        offset = decision.value - float(decision.gradient @ point.predictions)
        return Piece(offset, decision.gradient, decision.x, decision.duals)

    def piece_values(self, predictions: Array) -> Array:
        return np.array([piece(predictions) for piece in self.pieces])

    def best_pieces(self, predictions: Array, tolerance: float) -> list[int]:
        """The numbers of the known pieces that tie for V, relative to the size of its terms."""
        values = self.piece_values(predictions)
        best = values.min() if self.policy.cell is Cell.OBJECTIVE else values.max()
        terms = np.array([np.abs(piece.gradient) @ np.abs(predictions) for piece in self.pieces])
        return np.flatnonzero(np.abs(values - best) <= tolerance * (terms + abs(best))).tolist()

    def admits(self, goal: Goal, point: Point) -> bool:
        return (
            point.finite
            and point.rise <= goal.max_rise + TOLERANCE * max(goal.max_rise, self._least_rise)
            and goal.side * point.value <= goal.max_value + TOLERANCE * self.value_size(point)
            and self.space.within_balls(point.z, TOLERANCE)
        )

    def best(self, goal: Goal) -> Point | None:
        """The incumbent: the best of the models evaluated so far."""
        ranked = sorted(
            (point for point in self._points.values() if point.finite),
            key=lambda point: goal.score(point.rise, point.value),
        )
        return next((point for point in ranked if self.admits(goal, point)), None)

    def denominator(self, goal: Goal, point: Point) -> float:
        """What the gap is relative to: the rise plus c1·|V|, with a floor for when that is zero."""
        rise, value = max(point.rise, self._least_rise), self.value_size(point)
        return max(
            goal.loss_weight * max(point.rise, 0.0) + goal.value_weight * abs(point.value),
            goal.loss_weight * rise,
            goal.value_weight * value,
        )

    def gap(self, goal: Goal, point: Point, bound: float) -> float:
        return (goal.score(point.rise, point.value) - bound) / self.denominator(goal, point)

    def scale(self, goal: Goal, point: Point | None = None) -> Scale:
        """Sizes from a model near the optimum if there is one, else from a first-order guess."""
        known = point or self.best(Goal.trade_off(goal.side, 0.0))
        slope, value = 0.0, self.policy.units.value
        if known is not None and known.decision.gradient is not None:
            slope = norm(self.space.pull_back(known.decision.gradient, known.z))
            value = self.value_size(known)
        z = self.space.loss_size**0.5
        if point is not None and point.rise > 0:
            z = norm(point.z)
        elif 0 < goal.max_rise < INF:
            z = goal.max_rise**0.5
        elif slope and goal.is_budget and known is not None:
            z = abs(goal.max_value - goal.side * known.value) / slope or z
        elif slope and not goal.is_extreme:
            z = min(goal.value_weight * slope / 2, 1e3 * z) or z
        z = max(z, self._least_rise**0.5 * (1e-3 if self.space.is_quadratic else 1.0))
        rise = max(point.rise, self._least_rise) if point is not None and point.rise > 0 else z**2
        rise = goal.max_rise if 0 < goal.max_rise < INF else rise
        objective = goal.loss_weight * rise + goal.value_weight * value
        return Scale(z, rise, slope * z if point is None and slope else value, objective)

    @property
    def _least_rise(self) -> float:
        """Below this a rise is lost in rounding, or in the tolerances on the rows of the loss."""
        space = self.space
        return space.loss_size * (1e-12 if space.is_quadratic else 1e-3 if space.convex else 0.1)

    def value_size(self, point: Point) -> float:
        nominal = abs(self.nominal.value) if self.nominal.finite else 0.0
        return max(abs(point.value), 1e-2 * nominal, 1e-3 * self.policy.units.value)

    def _remember(self, point: Point) -> None:
        if not (point.finite and self.instance.has_pieces):
            return
        new, units = self.piece_at(point), self.policy.units
        assert new.x is not None
        key = new.x / units.column
        if self.policy.cell is not Cell.OBJECTIVE:
            key = np.append(new.gradient * units.prediction, new.offset) / units.value
        if all(np.any(np.abs(key - old) > 1e-10 * (1 + np.abs(key))) for old in self._keys):
            self._keys.append(key)
            self.pieces.append(new)
