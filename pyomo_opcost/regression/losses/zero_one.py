import numpy as np

from pyomo_opcost.arrays import Array
from pyomo_opcost.program import Expr, Program, dot
from pyomo_opcost.regression.losses.base import Sample
from pyomo_opcost.regression.losses.bounded import BoundedLoss

_MARGIN = 1e-5


class ZeroOne(BoundedLoss):
    """1 if y·f ≤ 0, else 0."""

    name = "zero_one"
    note = f"Proved among models that classify a row by a margin of {_MARGIN:g}·radius·max‖x‖."

    def value(self, f: Array, y: Array) -> Array:
        return (y * f <= 0).astype(float)

    def formulate(
        self, program: Program, sample: Sample, z: Expr, unit: float, plain: bool
    ) -> Expr:
        """Σ w·b with y·f + (M + ε)·b ≥ ε, b binary and M ≥ |f|. No solver takes y·f > 0."""
        margins, most = self.margins(program, sample, z)
        size = float(np.max(sample.reach)) or 1.0
        wrong = program.variables(
            "regression", "wrong", margins.size, lower=0, upper=1, integer=True
        )
        body = margins + wrong * (most + _MARGIN * size)
        program.constrain("regression", "margin", body, lower=_MARGIN * size, unit=size)
        return dot(sample.weights, wrong) - self._at_origin(sample)
