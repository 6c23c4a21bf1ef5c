"""A diagonal D with ‖Hδ‖² ≤ Σ Dⱼ·δⱼ² for every δ.

Over a box, each δⱼ² lies under its secant, so this bounds the non-linear gain by a linear
function, and loses far less than a box around Hδ does in a dozen dimensions. The aim is to keep
each Dⱼ below its variable's reduced cost, as then moving that variable cannot pay.
"""

from __future__ import annotations

import numpy as np

from pyomo_opcost.arrays import Array
from pyomo_opcost.tolerances import SOLVER_RESOLUTION

_SHARES = (0.3, 0.6, 0.8, 0.93)
_ITERATIONS = 12


def diagonal_bound(H: Array, costs: Array, head_start: float) -> Array:
    """`costs` are the reduced costs, and `head_start` the bound before any curvature."""
    moving = H.any(axis=0)
    diagonal = np.zeros(len(costs))
    if moving.any():
        tries = [_balanced(H[:, moving], share * costs[moving]) for share in _SHARES]
        diagonal[moving] = min(tries, key=lambda d: _undecided(d, costs[moving], head_start))
    return diagonal


def _undecided(diagonal: Array, costs: Array, head_start: float) -> tuple[int, float]:
    """How many variables reduced-cost fixing would leave, and the bound itself."""
    bound = head_start + float(np.maximum(diagonal - costs, 0).sum())
    return int(np.sum(costs - diagonal <= bound)), bound


def _balanced(H: Array, floor: Array) -> Array:
    """Nearly minimises Σ D subject to D ≥ floor and H·D⁻¹·Hᵀ ⪯ I.

    At the optimum Dⱼ = max(floorⱼ, ‖R·hⱼ‖) for some matrix R, found here by a fixed point.
    """
    lengths = np.linalg.norm(H, axis=0)
    root = np.eye(len(H)) * float(np.median(lengths))
    for _ in range(_ITERATIONS):
        diagonal = np.maximum(np.maximum(floor, lengths**2), np.linalg.norm(root @ H, axis=0))
        spread = (H / diagonal) @ H.T
        root = root @ spread
    # Whatever the iteration achieved, this scaling is what makes the bound valid.
    return np.asarray(diagonal * np.linalg.eigvalsh(spread)[-1] * (1 + SOLVER_RESOLUTION))
