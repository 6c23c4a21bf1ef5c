"""A question as a Pyomo model or a file."""
