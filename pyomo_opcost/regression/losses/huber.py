from dataclasses import dataclass

import numpy as np

from pyomo_opcost.arrays import Array
from pyomo_opcost.data import number
from pyomo_opcost.program import Expr, Program, dot
from pyomo_opcost.regression.losses.base import Sample, SmoothLoss

_MOST_ROWS_AS_QP = 1_000


@dataclass(frozen=True)
class Huber(SmoothLoss):
    """r² up to |r| = delta and 2·delta·|r| − delta² beyond, with r = y − f."""

    delta: float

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
        """Σ w·(u² + 2·delta·v) with |r − u| ≤ v, or tangents when the rows are many."""
        count, size = len(sample.y), sample.f_size
        if not plain and count > _MOST_ROWS_AS_QP:
            return super().formulate(program, sample, z, unit, plain)
        inner = program.variables("regression", "inner", count, unit=min(size, self.delta))
        outer = program.variables("regression", "outer", count, lower=0.0, unit=size)
        rest = sample.values(z) - sample.y - inner
        program.constrain("regression", "outer_above", outer - rest, lower=0.0)
        program.constrain("regression", "outer_below", outer + rest, lower=0.0)
        total = dot(sample.weights, inner.squared() + 2 * self.delta * outer)
        return total - self._at_origin(sample)
