"""The algorithms that solve a formulation, the choice among them, and the one verifier."""
