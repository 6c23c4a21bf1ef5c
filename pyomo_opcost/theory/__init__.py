"""What a limit on operational cost does to the size of the hypothesis space."""

from pyomo_opcost.theory.covering import covering_bound
from pyomo_opcost.theory.generalization import generalization_bound
from pyomo_opcost.theory.lattice import count_lattice_points

__all__ = ["count_lattice_points", "covering_bound", "generalization_bound"]
