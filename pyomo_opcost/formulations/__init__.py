"""One formulation a file: what it accepts, and the program it builds."""

from pyomo_opcost.formulations.bilevel import BILEVEL
from pyomo_opcost.formulations.draft import Draft, Findings, Formulation, Need, Scale, Shows
from pyomo_opcost.formulations.duality import DUALITY
from pyomo_opcost.formulations.envelope import ENVELOPE
from pyomo_opcost.formulations.goal import OPTIMISTIC, PESSIMISTIC, Goal
from pyomo_opcost.formulations.instance import Instance, Piece, Region
from pyomo_opcost.formulations.joint import JOINT
from pyomo_opcost.formulations.kkt import KKT
from pyomo_opcost.formulations.structure import Structure

__all__ = [
    "BILEVEL",
    "DUALITY",
    "ENVELOPE",
    "FORMULATIONS",
    "JOINT",
    "KKT",
    "OPTIMISTIC",
    "PESSIMISTIC",
    "Draft",
    "Findings",
    "Formulation",
    "Goal",
    "Instance",
    "Need",
    "Piece",
    "Region",
    "Scale",
    "Shows",
    "Structure",
]

FORMULATIONS = (JOINT, DUALITY, KKT, ENVELOPE, BILEVEL)
"""In order of preference."""
