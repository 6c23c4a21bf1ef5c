"""Proves a non-convex cell by tightening before branching, for squared loss."""

from pyomo_opcost.methods.tightening.prover import solve_by_tightening

__all__ = ["solve_by_tightening"]
