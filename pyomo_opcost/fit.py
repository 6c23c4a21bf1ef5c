"""A fitted linear model, as the user gets it back."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pyomo_opcost.errors import DataError, listing
from pyomo_opcost.saved import read_fit
from pyomo_opcost.tables.data import Table, column, in_pandas, numeric_column
from pyomo_opcost.tables.encoding import Constant, Encoder, label_text


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A fitted linear model f(x) = x·coef + intercept, in the features' own units."""

    coef: pd.Series[float]
    intercept: float
    classes: tuple[Any, Any] | None = None
    """For a classification loss, the labels that stand for −1 and +1."""
    _encoding: Encoder | None = None
    _link: Any = None
    """What takes f(x) to the units of y, if the loss works on another scale."""
    _offsets: tuple[Any, ...] = ()
    """What a statsmodels fit adds to f(x) before that."""

    @classmethod
    def from_json(
        cls,
        path: str | os.PathLike[str],
        *,
        result: int | str | None = None,
        regression: int | None = None,
    ) -> Fit:
        """A model that `pyomo-opcost --json` saved. It takes category columns as they were.

        Where the file holds several, `result` is a position or a name such as "pessimistic", and
        `regression` a position in the order of the Params.
        """
        return cls(*read_fit(path, result, regression))

    def __repr__(self) -> str:
        return f"Fit({entries_text(self.coef, 12) or 'no feature'}; intercept {self.intercept:.6g})"

    def _table(self, X: Any) -> Table:
        encoded = X if self._encoding is None else self._encoding.apply(in_pandas(X))
        if isinstance(self._encoding, Constant) and not isinstance(encoded, pd.DataFrame):
            encoded = np.delete(
                encoded, [] if self._encoding.place is None else self._encoding.place, axis=1
            )
        return Table.of("X", encoded, list(self.coef.index))

    def predict(self, X: Any) -> Any:
        """f(x) for each row: a Series for a DataFrame, else an array."""
        table = self._table(X)
        values = table.values() @ self.coef.to_numpy() + self.intercept
        return pd.Series(values, table.index) if table.labelled else values

    def score(self, X: Any, y: Any) -> float:
        """r², or for a classification loss the share of rows classified correctly."""
        table, f = self._table(X), np.asarray(self.predict(X))
        if self.classes is not None:
            labels = column("y", y, table)
            if len(unknown := labels[~labels.isin(self.classes)]):
                raise DataError(f"y has the label {listing(unknown)}, which training did not.")
            return float(np.mean((labels == self.classes[1]).to_numpy() == (f > 0)))
        target = numeric_column("y", y, table)
        f = f + sum(each.at("X", in_pandas(X)) for each in self._offsets)
        f = f if self._link is None else self._link.value(f)
        spread = float(np.sum((target - target.mean()) ** 2))
        return 1 - float(np.sum((target - f) ** 2)) / spread if spread else float("nan")


def entries_text(values: pd.Series[float], most: int) -> str:
    """Only the entries shown are formatted, as a policy can have millions."""
    pairs = (f"{_label(index)}: {value:.6g}" for index, value in values.iloc[:most].items())
    return ", ".join(pairs) + (f" and {len(values) - most:,} more" if len(values) > most else "")


def _label(index: object) -> str:
    return (
        f"({', '.join(map(label_text, index))})" if isinstance(index, tuple) else label_text(index)
    )
