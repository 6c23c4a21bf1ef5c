"""What a loss is, and the two kinds that users can extend."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyomo.environ as pyo

from pyomo_opcost.arrays import Array
from pyomo_opcost.errors import DataError, UnsupportedModelError
from pyomo_opcost.program import Expr, Program, dot


@dataclass(frozen=True)
class Sample:
    """The training rows as a loss sees them: their values are f + design·z."""

    f: Array
    design: Array
    y: Array
    weights: Array
    f_size: float
    reach: Array
    """The greatest |x·β| of each row over the ball."""
    intercept: tuple[float, Array] | None
    """The intercept at z = 0 and its gradient in z, if there is one."""

    def values(self, z: Expr) -> Expr:
        return dot(self.design, z) + self.f

    def resolution(self, rise: float, usual: float) -> float:
        """A unit for one row's loss. Solvers' tolerances add up over the rows, so it is small."""
        return float(np.clip(3 * rise / self.weights.sum(), 1e-3 * usual, usual))


class Loss(ABC):
    """l(f, y) for each row. If `classification` is true, y is −1 or +1."""

    classification = False
    convex = True
    most_rows = math.inf
    note = ""
    """A caveat that results under this loss carry."""

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    @abstractmethod
    def value(self, f: Array, y: Array) -> Array: ...

    @abstractmethod
    def formulate(
        self, program: Program, sample: Sample, z: Expr, unit: float, plain: bool
    ) -> Expr:
        """An expression whose least value, for each z, is Σ w·l less its value at z = 0.

        `unit` is the expected size of that rise. `plain` asks for the form that a file can hold.
        """

    def check(self, sample: Sample) -> None:  # noqa: B027 (most losses have nothing to check)
        """Refuse a loss that is not what it claims to be."""

    def _at_origin(self, sample: Sample) -> float:
        return float(sample.weights @ self.value(sample.f, sample.y))


class PiecewiseLinearLoss(Loss):
    """A loss that is the greatest of a few lines in f. Subclasses give `lines`."""

    @abstractmethod
    def lines(self, y: Array) -> Sequence[tuple[Array | float, Array | float]]:
        """(slope, offset) pairs, each a number or one per row: l = max of slope·f + offset."""

    def value(self, f: Array, y: Array) -> Array:
        return np.asarray(np.max([slope * f + offset for slope, offset in self.lines(y)], axis=0))

    def formulate(
        self, program: Program, sample: Sample, z: Expr, unit: float, plain: bool
    ) -> Expr:
        """Σ w·(the line that is highest at z = 0, + ξ), with ξ ≥ 0 and ξ ≥ each other's lead.

        Near z = 0 few rows pass a kink, so most ξ stay at their bound and cost no pivot.
        """
        lines = [np.broadcast_arrays(*line, sample.f)[:2] for line in self.lines(sample.y)]
        slopes, offsets = np.array(lines, float).transpose(1, 0, 2)
        heights = slopes * sample.f + offsets
        order = np.argsort(-heights, axis=0, kind="stable")
        slopes, heights = (np.take_along_axis(part, order, 0) for part in (slopes, heights))
        size = sample.resolution(unit, float(np.abs(slopes).max()) * sample.f_size)
        step = dot(sample.design, z)
        excess = program.variables("regression", "past_kink", step.size, lower=0.0, unit=size)
        for slope, height in zip(slopes[1:] - slopes[0], heights[1:] - heights[0], strict=True):
            body = excess - step * slope
            program.constrain("regression", "above_line", body, lower=height, unit=size)
        return dot((sample.weights * slopes[0]) @ sample.design, z) + dot(sample.weights, excess)


class SmoothLoss(Loss):
    """A convex loss with a continuous slope. Subclasses give `value`, `slope` and `curvature`."""

    @abstractmethod
    def slope(self, f: Array, y: Array) -> Array:
        """∂l/∂f."""

    @abstractmethod
    def curvature(self, f: Array, y: Array) -> Array:
        """∂²l/∂f²."""

    def expression(self, f: Any, y: float) -> Any:
        """One row's loss for a Pyomo expression f. Only `to_pyomo` and `write` need it."""
        raise UnsupportedModelError(
            f"Give the {self.name} loss an `expression` method to export it."
        )

    def formulate(
        self, program: Program, sample: Sample, z: Expr, unit: float, plain: bool
    ) -> Expr:
        rise = program.variables("regression", "data_loss", unit=unit)
        program.epigraph(rise, _TotalLoss(self, sample), z)
        return rise

    def check(self, sample: Sample) -> None:
        """A wrong slope or a dent would turn into a wrong proof, so try them on the data."""
        y = np.repeat(sample.y[:200], 41)
        f = (sample.f[:200, None] + sample.f_size * np.linspace(-4, 4, 41)).ravel()
        for step in (1e-3 * sample.f_size, -1e-3 * sample.f_size):
            above = self.value(f + step, y) - self.value(f, y) - step * self.slope(f, y)
            rounding = 1e-9 * (np.abs(self.value(f, y)) + np.abs(f * self.slope(f, y))).max()
            if not (np.all(above >= -rounding) and np.all(self.curvature(f, y) >= 0)):
                raise DataError(f"The {self.name} loss is not convex, or `slope` is not its slope.")


class _TotalLoss:
    """Σ w·l as a function of z, less its value at z = 0."""

    def __init__(self, loss: SmoothLoss, sample: Sample) -> None:
        self._loss, self._sample = loss, sample
        self._start = loss.value(sample.f, sample.y)
        self._known: dict[bytes, tuple[float, Array]] = {}
        self._bent: tuple[bytes | None, Array] = None, np.zeros(0)

    def _tangent(self, point: Array) -> tuple[float, Array]:
        key, sample = point.tobytes(), self._sample
        if key not in self._known:
            f = sample.f + sample.design @ point
            with np.errstate(over="ignore", invalid="ignore"):
                value = float(sample.weights @ (self._loss.value(f, sample.y) - self._start))
                gradient = (sample.weights * self._loss.slope(f, sample.y)) @ sample.design
            self._known[key] = value, gradient
        return self._known[key]

    def value(self, point: Array) -> float:
        return self._tangent(point)[0]

    def gradient(self, point: Array) -> Array:
        return self._tangent(point)[1]

    def hessian(self, point: Array) -> Array:
        key, sample = point.tobytes(), self._sample
        if key != self._bent[0]:
            bend = sample.weights * self._loss.curvature(sample.f + sample.design @ point, sample.y)
            self._bent = key, (sample.design.T * bend) @ sample.design
        return self._bent[1]

    def expression(self, variables: Sequence[Any]) -> Any:
        sample = self._sample
        rows = (part.tolist() for part in (sample.f, sample.design, sample.y, sample.weights))
        total = pyo.quicksum(
            weight
            * self._loss.expression(f + sum(a * z for a, z in zip(row, variables, strict=True)), y)
            for f, row, y, weight in zip(*rows, strict=True)
        )
        return total - float(sample.weights @ self._start)
