from dataclasses import dataclass

import numpy as np

from pyomo_opcost.arrays import Array
from pyomo_opcost.program import Expr, Program, dot
from pyomo_opcost.regression.losses.base import MOST_ROWS_AS_LP, Sample, SmoothLoss
from pyomo_opcost.tables.data import number

_MOST_ROWS_AS_QP = 1_000


@dataclass(frozen=True)
class Huber(SmoothLoss):
    """r² up to |r| = delta and 2·delta·|r| − delta² beyond, with r = y − f."""

    delta: float
    unimodal = True

    def __post_init__(self) -> None:
        number("delta", self.delta, 0, strict=True)

    def value(self, f: Array, y: Array) -> Array:
        inner = np.clip(f - y, -self.delta, self.delta)
        return np.asarray(inner * (2 * (f - y) - inner))

    def slope(self, f: Array, y: Array) -> Array:
        return 2 * np.clip(f - y, -self.delta, self.delta)

    def curvature(self, f: Array, y: Array) -> Array:
        return np.where(np.abs(f - y) <= self.delta, 2.0, 0.0)

    def formulate(
        self, program: Program, sample: Sample, z: Expr, unit: float, plain: bool
    ) -> Expr:
        """Σ w·(u² + 2·delta·v) with |r − u| ≤ v, or tangents when the rows are many.

        The variables are the changes in u and v from z = 0, so that a small rise keeps its digits.
        """
        count, size = len(sample.y), sample.f_size
        bent = sample.design[np.abs(sample.f - sample.y) < self.delta]
        # Tangents cannot follow a valley that is flat.
        curved = np.linalg.matrix_rank(bent.T @ bent) == sample.design.any(axis=0).sum()
        if not plain and count > (_MOST_ROWS_AS_QP if curved else MOST_ROWS_AS_LP):
            return super().formulate(program, sample, z, unit, plain)
        u = np.clip(sample.f - sample.y, -self.delta, self.delta)
        v, fine = np.abs(sample.f - sample.y - u), sample.resolution(unit / (2 * self.delta), size)
        step = min(self.delta, (2 * self.delta * fine) ** 0.5)
        inner = program.variables("regression", "inner", count, unit=step)
        outer = program.variables("regression", "outer", count, unit=fine)
        rest = sample.values(z) - sample.y - u - inner
        program.constrain("regression", "outer_above", outer + v - rest, lower=0.0, unit=fine)
        program.constrain("regression", "outer_below", outer + v + rest, lower=0.0, unit=fine)
        return dot(sample.weights, inner.squared() + inner * (2 * u) + 2 * self.delta * outer)
