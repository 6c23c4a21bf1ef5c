from pyomo_opcost.arrays import Array
from pyomo_opcost.program import Expr, Program, constant
from pyomo_opcost.regression.losses.base import Loss, Sample


class Squared(Loss):
    """(y − f)²."""

    def value(self, f: Array, y: Array) -> Array:
        return (y - f) ** 2

    def formulate(
        self, program: Program, sample: Sample, z: Expr, unit: float, plain: bool
    ) -> Expr:
        """Nothing row by row: the QR factor puts this loss in the quadratic part of the rise."""
        return constant(0.0)
