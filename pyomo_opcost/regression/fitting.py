"""One regression's loss around its best fit, and its block in a program."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pyomo_opcost.arrays import INF, Array, Mask, norm
from pyomo_opcost.program import Expr, Label, Program, constant, dot
from pyomo_opcost.regression.losses import Sample
from pyomo_opcost.regression.regression import Specification
from pyomo_opcost.regression.whitening import Frame
from pyomo_opcost.tolerances import ROUNDING, TIE


@dataclass(frozen=True)
class Quadratic:
    """Σ curvature·z² + slope·z + level."""

    curvature: Array
    slope: Array
    level: float = 0.0

    @staticmethod
    def of(matrix: Array, offset: Array) -> Quadratic:
        """‖matrix·z + offset‖² − ‖offset‖², for a matrix with orthogonal columns."""
        return Quadratic(np.sum(matrix**2, axis=0), 2 * offset @ matrix)

    def __call__(self, z: Array) -> float:
        return float((self.curvature * z + self.slope) @ z + self.level)

    def plus(self, weight: float, other: Quadratic) -> Quadratic:
        return Quadratic(
            self.curvature + weight * other.curvature,
            self.slope + weight * other.slope,
            self.level + weight * other.level,
        )

    def gradient(self, z: Array) -> Array:
        return 2 * self.curvature * z + self.slope

    def expr(self, z: Expr) -> Expr:
        return (z.squared() * self.curvature + z * self.slope).sum() + self.level


@dataclass(frozen=True)
class Fitting:
    """The *rise* at z is the loss at centre + basis·z, less the loss at the centre."""

    spec: Specification
    frame: Frame
    loss_size: float
    """A positive loss of the order of the least."""
    f_size: float
    """A change in f(x) that matters to the loss."""
    slop: float = 0.0
    """How far the true least loss may lie below the centre's."""

    @property
    def size(self) -> int:
        return len(self.frame.flat)

    @cached_property
    def least(self) -> float:
        return self.spec.total_loss(self.frame.centre)

    @property
    def is_perfect(self) -> bool:
        """Whether the least squared loss is only rounding."""
        size = norm(self.spec.training.factor.matrix(centred=False)[:, -1])
        return self.spec.training.rows is None and self.least <= (ROUNDING * size) ** 2

    def restricted(self, keep: Mask) -> Fitting:
        frame = Frame(self.frame.centre, self.frame.basis[:, keep], self.frame.flat[keep])
        return replace(self, frame=frame)

    def coefficients(self, z: Array) -> Array:
        return self.frame.centre + self.frame.basis @ z

    @cached_property
    def _norm(self) -> Quadratic:
        return Quadratic.of(self.spec.scaled(self.frame.basis), self.spec.scaled(self.frame.centre))

    @cached_property
    def ball(self) -> Quadratic | None:
        """‖β‖² − radius²."""
        if self.spec.radius is None:
            return None
        level = norm(self.spec.scaled(self.frame.centre)) ** 2 - self.spec.radius**2
        return replace(self._norm, level=min(level, 0.0))

    @cached_property
    def quadratic(self) -> Quadratic:
        """The quadratic part of the rise: ridge, and the data loss if it is squared."""
        total = Quadratic(np.zeros(self.size), np.zeros(self.size)).plus(
            self.spec.ridge, self._norm
        )
        if self.spec.training.rows is not None or not self.size:
            return total
        factor = self.spec.training.factor
        columns = np.column_stack([factor.residuals(step, 0.0) for step in self.frame.basis.T])
        total = total.plus(
            1.0, Quadratic.of(columns * ~self.frame.flat, factor.residuals(self.frame.centre))
        )
        if self.is_quadratic and not self.on_ball:
            return replace(
                total, slope=np.zeros(self.size)
            )  # at a free minimum it is only rounding
        return total

    @property
    def on_ball(self) -> bool:
        radius = self.spec.radius or INF
        return norm(self.spec.scaled(self.frame.centre)) > radius * (1 - TIE)

    @property
    def is_quadratic(self) -> bool:
        return self.spec.training.rows is None and not self.spec.lasso

    def rise(self, z: Array) -> float:
        if self.is_quadratic:  # a difference of two large losses would lose a small rise
            return self.quadratic(z)
        return self.spec.total_loss(self.coefficients(z)) - self.least

    @cached_property
    def sample(self) -> Sample | None:
        rows, (centre, basis) = self.spec.training.rows, (self.frame.centre, self.frame.basis)
        if rows is None:
            return None
        lengths = np.linalg.norm(rows.X / self.spec.scales, axis=1)
        return Sample(
            f=rows.X @ centre[:-1] + centre[-1],
            design=(rows.X @ basis[:-1] + basis[-1]) * ~self.frame.flat,
            y=rows.y,
            weights=rows.weights,
            f_size=self.f_size,
            reach=lengths * self.spec.radius if self.spec.radius else np.full(len(lengths), INF),
            intercept=(float(centre[-1]), basis[-1]) if self.spec.fit_intercept else None,
        )

    def add_to(
        self,
        program: Program,
        z: Expr,
        unit: float,
        tag: int | None,
        plain: bool,
        rise_unit: float | None = None,
    ) -> Expr:
        """Add the ball and whatever the loss needs, and return the rise.

        `unit` is the expected size of z, and `tag` numbers the regression if there are several.
        A `plain` block is for people and files: it names the coefficients and lists every row.
        """
        rise = self.quadratic.expr(z)
        self.add_ball(program, z, unit, tag)
        if self.sample is not None:
            size = rise_unit or unit**2
            rise = rise + self.spec.loss.formulate(program, self.sample, z, size, plain)
        if plain:
            self._name_coefficients(program, z, tag)
        return rise + self._lasso(program, z, unit, tag)

    def add_ball(self, program: Program, z: Expr, unit: float, tag: int | None) -> None:
        if self.ball is not None and self.size:
            size = (
                self.ball.curvature.max() * unit**2 + norm(self.ball.slope) * unit - self.ball.level
            )
            body = self.ball.expr(z)
            program.constrain("regression", [("ball", tag)], body, upper=0.0, unit=size or 1.0)

    def _lasso(self, program: Program, z: Expr, unit: float, tag: int | None) -> Expr:
        spec = self.spec
        if not spec.lasso:
            return constant(0.0)
        basis, centre = spec.scaled(self.frame.basis), spec.scaled(self.frame.centre)
        sizes = np.linalg.norm(basis, axis=1) * unit
        beta, labels = dot(basis, z) + centre, self._labels("size_change", tag)
        # The change in |β| rather than |β| itself, so that a small rise keeps its digits.
        change = program.variables("regression", labels, unit=np.where(sizes > 0, sizes, 1.0))
        for name, sign in (("size_above", 1.0), ("size_below", -1.0)):
            body = change + np.abs(centre) - sign * beta
            program.constrain("regression", self._labels(name, tag), body, lower=0.0)
        return spec.lasso * change.sum()

    def _name_coefficients(self, program: Program, z: Expr, tag: int | None) -> None:
        labels = self._labels("coef", tag) + [("intercept", tag)] * self.spec.fit_intercept
        basis, centre = self.frame.basis[: len(labels)], self.frame.centre[: len(labels)]
        program.define("regression", labels, dot(basis, z) + centre)

    def _labels(self, name: str, tag: int | None) -> list[Label]:
        def index(feature: Hashable) -> Hashable:
            feature = feature if isinstance(feature, str | int) else str(feature)
            return feature if tag is None else (tag, feature)

        return [(name, index(feature)) for feature in self.spec.features]
