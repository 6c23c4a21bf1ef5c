"""Reads training data, from memory or in chunks."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pyomo_opcost.arrays import Array
from pyomo_opcost.errors import DataError, listing
from pyomo_opcost.regression.factor import Factor
from pyomo_opcost.regression.losses import Loss, Squared
from pyomo_opcost.tables.data import Table, column, numeric_column
from pyomo_opcost.tables.limits import MOST_KEPT_ENTRIES, check_width, within_limit


@dataclass(frozen=True)
class Rows:
    """A private copy of the rows with a positive weight. Classes are coded −1 and +1."""

    X: Array
    y: Array
    weights: Array


@dataclass(frozen=True)
class Training:
    features: list[Hashable]
    factor: Factor
    rows: Rows | None
    """None for squared loss, which needs only the factor."""
    classes: tuple[Any, Any] | None = None


def read_training(X: Any, y: Any, sample_weight: Any, loss: Loss) -> Training:
    features: list[Hashable] = []
    if isinstance(loss, Squared):
        factor = Factor.of(_blocks(_chunks(X, y, sample_weight), features))
        return Training(features, factor, None)
    if _is_chunked(X, y):
        raise DataError("Only squared loss can be fitted from chunks. Load the rows into memory.")
    table = _features(X, features)
    what, cure = f"Under the {loss.name} loss, the number of", "Use a sample of the rows, or"
    within_limit(f"{what} rows", len(table), loss.most_rows, f"{cure} a convex loss like 'hinge'")
    within_limit(
        f"{what} entries of X", table.frame.size, MOST_KEPT_ENTRIES, f"{cure} squared loss"
    )
    weights = _weights(sample_weight, table)
    weights = np.ones(len(table)) if weights is None else weights
    keep, classes = weights > 0, None
    if loss.classification:
        target, classes = _signs(column("y", y, table)[keep])
    else:
        target = numeric_column("y", y, table)[keep]
    rows = Rows(table.values()[keep], target, weights[keep])
    factor = Factor.of([(rows.X, rows.y, rows.weights)] if keep.any() else [])
    return Training(features, factor, rows, classes)


def _is_chunked(X: Any, y: Any) -> bool:
    return y is None or hasattr(X, "partitions")


def _chunks(X: Any, y: Any, sample_weight: Any) -> Iterator[tuple[Any, ...]]:
    """(X, y, weights) for each chunk."""
    if not _is_chunked(X, y):
        yield X, y, sample_weight
    elif hasattr(X, "partitions"):
        X = X.rechunk({1: -1}) if hasattr(X, "rechunk") and X.ndim == 2 else X  # whole rows
        parts = [part for part in (X, y, sample_weight) if part is not None]
        if y is None or any(getattr(part, "npartitions", 0) != X.npartitions for part in parts):
            raise DataError("With a Dask X, y and the weights must be Dask too, and split alike.")
        import dask

        for i in range(X.npartitions):
            yield (*dask.compute(*(part.partitions[i] for part in parts)), None)[:3]
    else:
        chunked = isinstance(X, Iterable) and sample_weight is None
        for chunk in X if chunked else [None]:
            if not (isinstance(chunk, tuple) and len(chunk) in (2, 3)):
                raise DataError(
                    "y is missing. Pass it, or let X yield chunks (X, y) or (X, y, weights)."
                )
            yield (*chunk, None)[:3]


def _blocks(
    chunks: Iterable[tuple[Any, ...]], features: list[Hashable]
) -> Iterator[tuple[Array, Array, Array | None]]:
    for X, y, sample_weight in chunks:
        table = _features(X, features)
        target, weights = numeric_column("y", y, table), _weights(sample_weight, table)
        for rows in table.blocks():
            yield table.values(rows), target[rows], None if weights is None else weights[rows]


def _features(X: Any, features: list[Hashable]) -> Table:
    """The first chunk fills `features`, and later ones must match it."""
    table = Table.of("X", X, features or None)
    check_width(table.frame.shape[1])
    features[:] = features or list(table.frame.columns)
    return table


def _weights(sample_weight: Any, table: Table) -> Array | None:
    if sample_weight is None:
        return None
    weights = numeric_column("sample_weight", sample_weight, table)
    if np.any(weights < 0):
        rows = listing(table.frame.index[weights < 0])
        raise DataError(f"sample_weight is negative at row {rows}.")
    return weights


def _signs(labels: pd.Series[Any]) -> tuple[Array, tuple[Any, Any]]:
    distinct = labels.drop_duplicates().tolist()
    if len(distinct) != 2 or isinstance(distinct[0], str) != isinstance(distinct[1], str):
        raise DataError(
            f"A classification loss needs two labels of one kind, but y has {len(distinct)}: "
            f"{listing(map(repr, distinct))}. Recode y, or use a regression loss."
        )
    negative, positive = sorted(distinct)
    return np.where(labels == positive, 1.0, -1.0), (negative, positive)
