"""Reads a forecast from its source, before it meets a Param."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pyomo_opcost.arrays import Array, typical
from pyomo_opcost.errors import DataError
from pyomo_opcost.regression.links import LINKS, Link
from pyomo_opcost.regression.regression import Regression, Specification
from pyomo_opcost.tables.data import Table
from pyomo_opcost.tables.limits import check_design


@dataclass(frozen=True)
class Source:
    """Entry i is link(rows[i]·coefficients + offset[i]). The intercept's column comes last."""

    name: str
    """How a message refers to the entries."""
    spec: Specification
    index: pd.Index[Any] | None
    """The entries' labels, if the user gave any."""
    rows: Array
    offset: Array
    link: Link | None
    errors: Array | None = None
    """Past errors: a row for each occasion, and a column for each entry."""

    def take(self, order: list[int]) -> Source:
        return replace(
            self,
            index=None if self.index is None else self.index[order],
            rows=self.rows[order],
            offset=self.offset[order],
            errors=None if self.errors is None else self.errors[:, order],
        )

    def sizes(self) -> Array:
        """The typical size of each entry: that of y, through the link."""
        factor = self.spec.training.factor
        size = np.hypot(factor.mean[-1:], factor.deviations()[-1:])
        size = size if self.link is None else self.link.value(size)
        return np.full(len(self.rows), typical(size))


def read_source(
    param: str, regression: Any, X_new: Any, link: str | None, errors: Any, *, scalar: bool | None
) -> Source:
    """`scalar` says whether the Param holds one number, and is None if that is not yet known."""
    if not isinstance(regression, Regression):
        raise DataError(f"`regression` must be a Regression, not {type(regression).__name__}.")
    if link is not None and link not in LINKS:
        raise DataError(f"There is no link {link!r}. Choose from {', '.join(LINKS)}.")
    if scalar and np.ndim(X_new) == 1:
        X_new = X_new.to_frame().T if isinstance(X_new, pd.Series) else [X_new]
    table = Table.of(f"X_new for {param}", X_new, regression._spec.features)
    check_design("predictions", len(table), table.frame.shape[1] + 1)
    rows = np.column_stack([table.values(), np.ones(len(table))])
    chosen = LINKS[link] if link else None
    return Source(table.name, regression._spec, table.index, rows, np.zeros(len(rows)), chosen)
