"""Pictures of results."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import pandas as pd

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_sweep(table: pd.DataFrame, axes: Sequence[Axes] | None) -> Sequence[Axes]:
    from matplotlib import pyplot as plt

    axes = list(plt.subplots(1, 3)[1]) if axes is None else axes
    for panel, columns in zip(axes, ("policy_value", "loss", ["r2_train", "r2_test"]), strict=True):
        table.plot(x="c1", y=columns, ax=panel)
    return axes
