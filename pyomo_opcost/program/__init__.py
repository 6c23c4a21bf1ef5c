"""Mathematical programs as arrays: what formulations build and solvers read."""

from pyomo_opcost.program.expression import Expr, concatenate, constant, dot
from pyomo_opcost.program.program import (
    ConvexFunction,
    Label,
    Program,
    ScalarFunction,
    label_text,
    renamed,
)
from pyomo_opcost.program.standard import Feature, StandardForm

__all__ = [
    "ConvexFunction",
    "Expr",
    "Feature",
    "Label",
    "Program",
    "ScalarFunction",
    "StandardForm",
    "concatenate",
    "constant",
    "dot",
    "label_text",
    "renamed",
]
