"""The algorithms, and the list of everything that the engine can run."""

from pyomo_opcost.bounds.affine_rule import AffineRuleBound
from pyomo_opcost.bounds.cross_polytope import CrossPolytope
from pyomo_opcost.bounds.feasibility import Feasibility
from pyomo_opcost.bounds.intervals import Intervals
from pyomo_opcost.bounds.slicing import Slicing
from pyomo_opcost.formulations import DUALITY, JOINT, KKT
from pyomo_opcost.methods.alternation import Alternation
from pyomo_opcost.methods.contraction import Contraction
from pyomo_opcost.methods.cuts import Cuts
from pyomo_opcost.methods.direct import Direct
from pyomo_opcost.methods.generation import Generation
from pyomo_opcost.methods.ladder import Ladder
from pyomo_opcost.methods.outer import OuterApproximation
from pyomo_opcost.methods.outward import Outward
from pyomo_opcost.methods.scenarios import Scenarios
from pyomo_opcost.methods.sequential import Sequential
from pyomo_opcost.methods.tightening import Tightening
from pyomo_opcost.search.method import Method

METHODS: list[Method] = [
    Sequential(),
    Alternation(),
    Ladder(),
    CrossPolytope(),
    Tightening(),
    AffineRuleBound(),
    Slicing(),
    Intervals(),
    Feasibility(),
    Contraction(),
    Outward(),
    OuterApproximation(),
    Direct(JOINT),
    Direct(DUALITY),
    Direct(KKT),
    Cuts(),
    Generation(),
    Scenarios(),
]
"""Among methods of equal effort, the earlier runs first."""
