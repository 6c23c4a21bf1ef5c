import numpy as np

from pyomo_opcost.arrays import Array
from pyomo_opcost.program import Expr, Program, dot
from pyomo_opcost.regression.losses.base import Sample
from pyomo_opcost.regression.losses.bounded import BoundedLoss


class Ramp(BoundedLoss):
    """min(1, max(0, 1 − y·f)): the hinge loss, capped at 1."""

    def value(self, f: Array, y: Array) -> Array:
        return np.clip(1 - y * f, 0.0, 1.0)

    def formulate(
        self, program: Program, sample: Sample, z: Expr, unit: float, plain: bool
    ) -> Expr:
        """Σ w·(ξ + b) with y·f + ξ + (1 + M)·b ≥ 1, ξ in [0, 1], b binary and M ≥ |f|."""
        margins, most = self.margins(program, sample, z)
        hinge = program.variables("regression", "hinge", margins.size, lower=0.0, upper=1.0)
        capped = program.variables(
            "regression", "capped", margins.size, lower=0, upper=1, integer=True
        )
        body = margins + hinge + capped * (1 + most)
        program.constrain("regression", "margin", body, lower=1.0, unit=1.0)
        return dot(sample.weights, hinge + capped) - self._at_origin(sample)
