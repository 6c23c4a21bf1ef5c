"""One formulation a file: what it accepts, and the program it builds."""

from pyomo_opcost.formulations.bilevel import BILEVEL
from pyomo_opcost.formulations.draft import Draft, Findings, Formulation, Scale
from pyomo_opcost.formulations.duality import DUALITY
from pyomo_opcost.formulations.envelope import ENVELOPE
from pyomo_opcost.formulations.goal import OPTIMISTIC, PESSIMISTIC, Goal
from pyomo_opcost.formulations.instance import Instance, Piece, Region
from pyomo_opcost.formulations.joint import JOINT
from pyomo_opcost.formulations.kkt import KKT

__all__ = [
    "FORMULATIONS",
    "OPTIMISTIC",
    "PESSIMISTIC",
    "Draft",
    "Findings",
    "Formulation",
    "Goal",
    "Instance",
    "Piece",
    "Region",
    "Scale",
]

FORMULATIONS = (JOINT, DUALITY, KKT, ENVELOPE, BILEVEL)
"""In order of preference."""
