from pyomo_opcost.arrays import Array
from pyomo_opcost.regression.losses.base import PiecewiseLinearLoss


class Hinge(PiecewiseLinearLoss):
    """max(0, 1 − y·f)."""

    classification = True

    def lines(self, y: Array) -> list[tuple[Array | float, float]]:
        return [(0.0, 0.0), (-y, 1.0)]
