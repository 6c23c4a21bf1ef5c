from pyomo_opcost.arrays import Array
from pyomo_opcost.regression.losses.base import PiecewiseLinearLoss


class Absolute(PiecewiseLinearLoss):
    """|y − f|."""

    def lines(self, y: Array) -> list[tuple[float, Array]]:
        return [(-1.0, y), (1.0, -y)]
