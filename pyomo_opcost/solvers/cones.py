"""Clarabel, for a program that is already in conic form and whose duals are wanted."""

from __future__ import annotations

from dataclasses import dataclass

import clarabel
import numpy as np
from scipy import sparse

from pyomo_opcost.arrays import Array, Sparse
from pyomo_opcost.solvers.base import Settings, Termination
from pyomo_opcost.solvers.clarabel import VERDICTS, run_clarabel


@dataclass(frozen=True)
class Cones:
    """In order: zeros, non-negatives, equal second-order cones, and any semidefinite matrix.

    The matrix comes as its upper triangle by columns, with √2 on each entry off the diagonal.
    """

    zeros: int
    non_negatives: int
    second_order: int
    width: int
    """Of each second-order cone, and of the matrix."""
    has_matrix: bool


def solve_cones(
    cost: Array, matrix: Sparse, sides: Array, cones: Cones, settings: Settings
) -> tuple[Termination, Array, Array]:
    """min cost·x with sides − matrix·x in the cones. Returns x and the duals, unchecked.

    For an infeasible program the duals are the certificate.
    """
    kinds = [
        clarabel.ZeroConeT(cones.zeros),
        clarabel.NonnegativeConeT(cones.non_negatives),
        *[clarabel.SecondOrderConeT(cones.width)] * cones.second_order,
        *[clarabel.PSDTriangleConeT(cones.width)] * cones.has_matrix,
    ]
    flat = sparse.csc_matrix((len(cost), len(cost)))
    found = run_clarabel(flat, cost, sparse.csc_matrix(matrix), sides, kinds, settings.auxiliary())
    termination = VERDICTS.get(str(found.status), Termination.STOPPED)
    return termination, np.array(found.x), np.array(found.z)
