"""A program with its regression block in place, waiting for a formulation to supply W."""

from __future__ import annotations

from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

import numpy as np

from pyomo_opcost.arrays import INF, Array
from pyomo_opcost.formulations.goal import OPTIMISTIC, Goal
from pyomo_opcost.formulations.instance import Instance, Piece, Region
from pyomo_opcost.formulations.structure import Structure
from pyomo_opcost.policy.rule import Rule
from pyomo_opcost.program import Expr, Feature, Program, dot
from pyomo_opcost.regression import Box
from pyomo_opcost.regression.predicted import add_predictions


@dataclass(frozen=True)
class Scale:
    """Expected sizes. They affect accuracy and speed, never the answer."""

    z: float
    rise: float
    value: float
    objective: float


@dataclass(frozen=True)
class Findings:
    """What a search has learnt that a formulation can use."""

    pieces: Sequence[Piece] = ()
    walls: Sequence[Piece] = ()
    """Each must be at most zero for V to be finite."""
    rules: Sequence[Rule] = ()
    slopes: Box | None = None
    """On the gradients in z of all the pieces of W."""
    touching: Sequence[Array] | None = None
    """If given, each link is relaxed to lines that fit best at these models."""


class Draft:
    def __init__(
        self,
        instance: Instance,
        goal: Goal,
        scale: Scale,
        region: Region | None = None,
        findings: Findings | None = None,
        *,
        plain: bool = False,
    ) -> None:
        """A `plain` draft is for people and files rather than for our own solve."""
        self.instance, self.goal, self.scale, self.plain = instance, goal, scale, plain
        self.region, self.findings = region or instance.everywhere(), findings or Findings()
        self.program = Program()
        with_loss = not goal.is_extreme or goal.max_rise < INF
        self.z, self._rise = instance.space.add_to(
            self.program,
            scale.z,
            self.region.z,
            plain=plain,
            with_loss=with_loss,
            rise_unit=scale.rise,
        )

    @cached_property
    def predictions(self) -> Expr:
        units, space = self.instance.policy.units, self.instance.space
        sizes = units.prediction, self.region.change, 0.0 if self.plain else units.centre
        return add_predictions(
            space, self.program, self.z, self.scale.z, *sizes, self.findings.touching
        )

    def affine(self, offsets: Array, gradients: Array) -> Expr:
        """offsets + gradients·ŷ, straight in z where that saves the prediction variables."""
        space = self.instance.space
        if space.links or self.plain:
            return dot(gradients, self.predictions) + offsets
        return dot(gradients @ space.design, self.z) + (offsets + gradients @ space.origin)

    def of_pieces(self, pieces: Sequence[Piece]) -> Expr:
        offsets = np.array([piece.offset for piece in pieces])
        return self.affine(offsets, np.array([piece.gradient for piece in pieces]))

    def finish(self, value: Expr) -> Program:
        """Impose the goal on the rise and on W = `value`."""
        goal, program, scale = self.goal, self.program, self.scale
        if goal.max_rise < INF:
            space = self.instance.space
            level = goal.max_rise if self.plain else space.resolvable(goal.max_rise)
            space.cap(program, self._rise, level, scale.rise)
        if goal.is_budget:
            program.constrain("policy", "budget", value, upper=goal.max_value, unit=scale.value)
        loss = self._rise
        if self.plain:  # our own solves leave out these constants, whose size would swamp the gap
            loss, value = (
                loss + self.instance.space.least,
                value + goal.side * self.instance.constant,
            )
        program.minimize(goal.loss_weight * loss + goal.value_weight * value, scale.objective)
        if goal.is_extreme:
            program.sense = goal.side * self.instance.policy.sense
        return program


class Need(Enum):
    """What must be derived before a formulation is exact."""

    SLOPES = auto()  # finite bounds on the gradients of W's pieces
    BOX = auto()  # finite bounds on the predictions
    CEILING = auto()  # a finite bound on V
    POLICIES = auto()  # those that a solve generates


class Shows(Enum):
    """What the user's own variables hold in a formulation's optimum."""

    BEST_POLICY = auto()
    SOME_POLICY = auto()
    NOTHING = auto()


@dataclass(frozen=True)
class Formulation:
    """A way to write W as the least value of an expression over some more variables."""

    name: str
    summary: str
    accepts: Callable[[Structure, int], bool]
    features: Callable[[Instance], Set[Feature]]
    """What it adds to the regression block's own features."""
    value: Callable[[Draft], Expr]
    needs: Callable[[Structure], Set[Need]] = lambda _: {Need.BOX}
    shows: Callable[[Structure], Shows] = lambda _: Shows.BEST_POLICY

    def all_features(self, instance: Instance, goal: Goal) -> set[Feature]:
        features = set(instance.space.features | self.features(instance))
        if goal.is_extreme and Feature.QUADRATIC_OBJECTIVE in features:
            features.add(Feature.QUADRATIC_ROW)
        return features

    def needs_region(self, instance: Instance, goal: Goal) -> bool:
        """Whether it is not convex, even with its integers relaxed."""
        curved = self.all_features(instance, goal) & {Feature.NONCONVEX, Feature.NONLINEAR}
        return bool(curved) or not (
            goal.side == OPTIMISTIC or instance.structure.is_upper_envelope(goal.side)
        )
