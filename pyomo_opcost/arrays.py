"""Array types, and the few array helpers that several layers share."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.intp]
Mask: TypeAlias = NDArray[np.bool_]
Sparse: TypeAlias = Any  # a scipy.sparse array

INF = float("inf")


def norm(vector: Array) -> float:
    return float(np.linalg.norm(vector))


def typical(values: Array, default: float = 1.0) -> float:
    """The median size of the finite, non-zero values."""
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    return float(np.median(sizes)) if sizes.size else default


def median_deviation(values: Array) -> float:
    return float(np.median(np.abs(values - np.median(values))))


def sum_by(group: Indices, values: Array, size: int) -> Array:
    """The sum of `values` within each of `size` groups."""
    return np.bincount(group, values, size).astype(float)


def max_by(group: Indices, values: Array, size: int) -> Array:
    """The greatest of `values` within each group, and −∞ for an empty group."""
    greatest = np.full(size, -INF)
    np.maximum.at(greatest, group, values)
    return greatest
