"""Counts the integer points of the ℓ₁ ball in one half-space, when K is too large for a table."""

from __future__ import annotations

from collections import Counter
from fractions import Fraction
from math import comb, factorial, prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyomo_opcost.theory.ball import Row, ball_count

_DIGITS = 2**32
_MOST_STEPS = 10_000


def series_work(K: int, row: Row) -> int:
    """About how many additions `count_by_series` makes."""
    level = max(row.limit, -row.limit - 1)
    return _passes(row) * sum(max(K * abs(weight) - level, 0) for weight in row.weights)


def count_by_series(K: int, row: Row) -> int:
    """The exact count, in time linear in K.

    Σ y^(a·k) over the ball is the coefficient of x^K in (1 − x²)ᵖ / Π(1 − x·y^w), with w running
    over 0 and each ±aⱼ. That is the sum of the residues of z^K·(z² − 1)ᵖ / Π(z − y^w). Expanded
    in falling powers of y, only the poles with w > 0 reach the positive powers.
    """
    sizes = [abs(weight) for weight in row.weights]
    nodes = [0, *sizes, *(-size for size in sizes)]
    level = max(row.limit, -row.limit - 1)
    above = sum(_residue(K, nodes, w, order, level) for w, order in Counter(sizes).items() if w)
    # The ball is symmetric, so as many points lie at or below −level − 1 as above level.
    return ball_count(len(sizes), K) - above if row.limit >= 0 else above


def bound_by_rounding(K: int, row: Row, work: float) -> int:
    """An upper bound: the exact count for the closest rounded row that `work` allows."""
    most = int(work / (_passes(row) * K * (sum(map(abs, row.weights)) / row.steepest)))
    if not most:
        return ball_count(len(row.weights), K)
    # The finest grid is seldom the closest: 13 steps hold (1, 2, …, 13) exactly, and 19 do not.
    steps = np.arange(1, min(most, _MOST_STEPS) + 1)
    scaled = np.outer(steps, [weight / row.steepest for weight in row.weights])
    errors = np.abs(scaled - scaled.round()).max(axis=1) / steps
    scale = Fraction(int(steps[errors.argmin()]), row.steepest)
    return count_by_series(K, row.relaxed(K, [round(scale * w) for w in row.weights], scale))


def bound_by_volume(K: int, row: Row) -> int:
    """An upper bound that is tight once K is well above p².

    A point and the integer point nearest to it differ by at most p/2 in ℓ₁ norm and ‖a‖₁/2 in
    a·k. So the unit cubes of the points that are cut off cover a slice of the ball of radius
    K − p/2, and those of the points that are kept lie within a slice of radius K + p/2.
    """
    p = len(row.weights)
    order = sorted(range(p), key=lambda j: abs(row.weights[j]))
    scale = Fraction(_DIGITS, row.steepest)
    # The volume formula needs distinct, non-zero sizes. Order and signs do not affect the count.
    plain = Row(tuple(abs(row.weights[j]) for j in order), row.limit)
    sizes = [int(scale * weight) + rank for rank, weight in enumerate(plain.weights, 1)]
    level = 2 * plain.relaxed(K, sizes, scale).limit + sum(sizes)
    cut_off = _volume_above(sizes, 2 * K - p, level) - p if p < 2 * K else 0
    kept = _volume_above(sizes, 2 * K + p, -level) + p + 1
    return min(ball_count(p, K) - max(cut_off, 0), kept)


def _volume_above(sizes: list[int], diameter: int, level: int) -> int:
    """vol{x: ‖x‖₁ ≤ R, c·x > t} to within p, for R = diameter/2, t = level/2 and c = sizes.

    For t ≥ 0 it is (2R)ᵖ/(2·p!) · Σⱼ (1 − t/(R·cⱼ))₊ᵖ · Π_{i≠j} cⱼ²/(cⱼ² − cᵢ²). The sum cancels
    badly, so each term is worked out in whole numbers.
    """
    p = len(sizes)
    if level < 0:
        return int(diameter**p // factorial(p) - _volume_above(sizes, diameter, -level))
    return sum(
        int((diameter * c - level) ** p * c ** (2 * p - 2))
        // (2 * factorial(p) * int(c**p) * prod(c * c - d * d for d in sizes if d != c))
        for c in sizes
        if diameter * c > level
    )


def _passes(row: Row) -> int:
    return 2 * len(row.weights) + 10


def _residue(K: int, nodes: list[int], w: int, order: int, level: int) -> int:
    """The sum of the coefficients of the powers of y above `level`, at the pole z = y^w.

    With z = y^w·(1 + u) and s = 1/y, `series[i]` holds the coefficient of uⁱ as a series in s.
    """
    p, higher = len(nodes) // 2, [node - w for node in nodes if node > w]
    length = w * K - sum(higher) - level
    if length <= 0:
        return 0
    series = np.zeros((order, length), object)
    for j in range(min(p, (length - 1) // (2 * w)) + 1):  # (1 + u)^K·((1 + u)² − s^2w)ᵖ
        sign = -1 if j % 2 else 1
        series[:, 2 * w * j] = [sign * comb(p, j) * comb(K + 2 * (p - j), i) for i in range(order)]
    for step in (w - node for node in nodes if node < w):  # divide by 1 + u − s^step
        for i in range(order):
            if i:
                series[i] -= series[i - 1]
            _accumulate(series[i], step)
    for step in (step for step in higher if step < length):  # divide by 1 − (1 + u)·s^step
        for i in range(order):
            if i:
                series[i, step:] += series[i - 1, :-step]
            _accumulate(series[i], step)
    return int(series[-1].sum()) * (-1 if len(higher) % 2 else 1)


def _accumulate(series: NDArray[Any], step: int) -> None:
    """Divide by 1 − s^step, in place."""
    if step < len(series):
        rest = len(series) % step
        whole = series[: len(series) - rest].reshape(-1, step)
        np.cumsum(whole, axis=0, out=whole)
        series[len(series) - rest :] += whole[-1, :rest]
