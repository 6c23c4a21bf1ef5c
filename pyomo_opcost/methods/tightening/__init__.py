"""Proves a non-convex cell by tightening before branching, for squared loss."""

from pyomo_opcost.methods.tightening.prover import Tightening

__all__ = ["Tightening"]
