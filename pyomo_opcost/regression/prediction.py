"""The declaration that a Param holds a regression's predictions."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
import pyomo.environ as pyo

from pyomo_opcost.errors import DataError
from pyomo_opcost.regression.sources import Source, read_source
from pyomo_opcost.tables.data import match_rows
from pyomo_opcost.tables.indices import in_order, is_ordered


class Prediction:
    """`param` holds `regression`'s f(x), or `link` of it, for each row x of `X_new`."""

    def __init__(
        self,
        param: Any,
        regression: Any,
        X_new: Any = None,
        *,
        link: str | None = None,
        errors: Any = None,
    ) -> None:
        self._param, self._indices = param, param_indices(param)
        scalar = not param.is_indexed()
        source = read_source(param.name, regression, X_new, link, errors, scalar=scalar)
        self._source = source.take(param_order(param, source.name, source.index, len(source.rows)))

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Format version 1 stored the parts of its source."""
        if "_source" not in state:
            rows, spec = state.pop("_rows"), state.pop("_regression")._spec
            parts = rows, np.zeros(len(rows)), state.pop("_link")
            state["_source"] = Source("X_new", spec, None, *parts)
        vars(self).update(state)

    def __repr__(self) -> str:
        link = f", link={self._source.link.name!r}" if self._source.link else ""
        return f"Prediction({self._param.name}, {len(self._indices)} rows{link})"


def param_indices(param: Any) -> list[Hashable]:
    """The indices of a Param that can hold predictions."""
    if getattr(param, "ctype", None) is not pyo.Param:
        what = f"{type(param).__name__} {getattr(param, 'name', param)}"
        raise DataError(f"Predictions go into a Param declared with mutable=True, not the {what}.")
    if param.parent_component() is not param:
        raise DataError(f"Pass the whole Param {param.parent_component().name}, not {param.name}.")
    if not param.mutable:
        raise DataError(
            f"Param {param.name} is immutable, so Pyomo has already replaced it by its values. "
            "Declare it with mutable=True."
        )
    if not param.is_constructed():
        raise DataError(f"Param {param.name} is abstract. Take it from model.create_instance(...).")
    if not (param.index_set().isfinite() and len(param.index_set())):
        raise DataError(f"Param {param.name} needs a finite index set that is not empty.")
    return in_order(param, param.index_set())


def param_order(param: Any, name: str, labels: pd.Index[Any] | None, count: int) -> list[int]:
    """For each index of the Param, its place among `count` entries with these labels."""
    indices = param_indices(param)
    wanted = pd.Index(indices, tupleize_cols=False) if param.is_indexed() else None
    if labels is not None:
        labels = labels.to_flat_index()
    order = match_rows(f"Param {param.name}", wanted, len(indices), name, labels, count)
    if order is not None:
        return list(order)
    if count > 1 and not is_ordered(param) and not wanted.equals(labels):  # type: ignore[union-attr]
        raise DataError(f"Param {param.name} has an unordered index, so {name} needs its labels.")
    return list(range(count))
