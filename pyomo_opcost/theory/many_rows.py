"""Counts the integer points of the ℓ₁ ball in several half-spaces, exactly.

Work is in additions of Python integers. One addition of machine integers counts for less.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

import numpy as np

from pyomo_opcost.theory.ball import Row, ball_count

_MACHINE_LIMIT = 2**62


def listing_work(K: int, rows: Sequence[Row]) -> int:
    points = ball_count(len(rows[0].weights) - 1, K)
    return points * (len(rows) + 1) * (2 if _sums_fit(K, rows) else 6)


def count_by_listing(K: int, rows: Sequence[Row]) -> int:
    """List every choice of all entries but the last, which then ranges over an interval."""
    kind = np.int64 if _sums_fit(K, rows) else object
    *columns, last = np.array([row.weights for row in rows], kind).T
    left, slack = np.array([K]), np.array([[row.limit for row in rows]], kind)
    for column in columns:
        choices = 2 * left + 1
        parent = np.repeat(np.arange(len(left)), choices)
        entry = np.arange(len(parent)) - (np.cumsum(choices) - left - 1)[parent]
        left, slack = left[parent] - np.abs(entry), slack[parent]
        slack -= np.outer(entry, column)
    low, high = -left, left
    for weight, room in zip(last, slack.T, strict=True):
        if weight > 0:
            high = np.minimum(high, room // weight)
        elif weight < 0:
            low = np.maximum(low, -(room // -weight))
        else:
            high = np.where(room < 0, -K - 1, high)
    return int(np.maximum(high - low + 1, 0).sum())


def table_work(K: int, rows: Sequence[Row]) -> int:
    p = len(rows[0].weights)
    cells = (K + 1) * prod(2 * K * row.steepest + 1 for row in rows)
    return cells * (p + 8) // 10 if ball_count(p, K) < _MACHINE_LIMIT else 2 * cells * p


def count_by_table(K: int, rows: Sequence[Row]) -> int:
    """table[s, t] counts the points with ‖k‖₁ = s whose rows take the values t, entry by entry.

    The rows' values are the digits of one number t, so that each entry has a single weight.
    """
    p, reaches = len(rows[0].weights), [K * row.steepest for row in rows]
    shape = [2 * reach + 1 for reach in reaches]
    places = np.array([prod(shape[i + 1 :]) for i in range(len(rows))])
    table = np.zeros(
        (K + 1, prod(shape)), np.int64 if ball_count(p, K) < _MACHINE_LIMIT else object
    )
    table[0, places @ reaches] = 1
    for weight in places @ np.array([row.weights for row in rows]):
        positive = negative = table[0]
        for s in range(1, K + 1):
            up, down = np.roll(positive, weight), np.roll(negative, -weight)
            positive, negative = up + table[s], down + table[s]
            table[s] = positive + down
    kept = tuple(slice(reach + row.limit + 1) for reach, row in zip(reaches, rows, strict=True))
    return int(table.sum(axis=0).reshape(shape)[kept].sum())


def _sums_fit(K: int, rows: Sequence[Row]) -> bool:
    return 2 * K * max(row.steepest for row in rows) < _MACHINE_LIMIT
