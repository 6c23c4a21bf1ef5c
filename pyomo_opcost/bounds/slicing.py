"""Branch and bound in the coefficients, whatever the policy's size.

Each slice of the ball has its own integer plan and its own affine rule, and the weakest is split.
The greatest of their ceilings bounds the whole goal. A slice's worst model is also a start for a
better incumbent.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from joblib import Parallel, delayed

from pyomo_opcost.arrays import INF, Array
from pyomo_opcost.bounds.affine_rule import AffineRuleBound, rules_over
from pyomo_opcost.bounds.outline import Outline, outline
from pyomo_opcost.bounds.plans import Plans
from pyomo_opcost.bounds.slices import Slice
from pyomo_opcost.bounds.trimming import trim
from pyomo_opcost.errors import UnsupportedModelError
from pyomo_opcost.formulations import Goal, Structure
from pyomo_opcost.search.method import Effort, Pause, Search, Step
from pyomo_opcost.tolerances import WHOLE

_PATIENCE, _HEADWAY = 12, 0.9  # it ends once a doubling of the splits cuts the gap by less
_TURN, _MOST_SPLITS = 100, 500  # after its turn, the methods that end in a proof go first
_MOST_PLACES = 12
_APART = 0.1  # places closer than this show no direction in which to cut


class Slicing(AffineRuleBound):
    name = "slicing"
    summary = "each slice of the good models gets its own plan and rule, and the weakest is split"

    def effort(self, structure: Structure, goal: Goal) -> Effort:
        return Effort.LONG if structure.is_large else Effort.LATE

    def steps(self, search: Search) -> Iterator[Step]:
        yield Pause()  # for the finer polytopes, which the rule has just been compared with
        view, x = outline(search), search.require_incumbent().decision.x
        assert x is not None
        if not view.shape.dimension:
            return
        tree, gaps = _Tree(view), list[float]()
        axes = np.eye(view.shape.dimension)
        nodes = tree.bounded([_Node(view.whole, x, np.vstack([axes, -axes]))])
        while True:
            nodes.sort(key=lambda node: node.ceiling)
            yield view.bound(nodes[-1].ceiling, self.name, "clarabel", coarse=True)
            gaps.append(nodes[-1].ceiling - view.reached)
            if len(gaps) == _TURN:
                yield Effort.LAST
            stalled = len(gaps) > _PATIENCE and not gaps[-1] < _HEADWAY * gaps[len(gaps) // 2]
            if stalled or len(gaps) > _MOST_SPLITS or not (children := tree.split(nodes.pop())):
                return
            nodes += children


@dataclass(frozen=True)
class _Node:
    part: Slice
    plan: Array
    places: Array
    """The models that trouble its rule, the worst first."""
    ceiling: float = INF
    turn: bool = False
    """Whether a cut across the first axis has just failed to help."""
    revised: bool = False
    """Whether plans have been made for it."""

    @property
    def probes(self) -> Array:
        return np.vstack([self.places, self.part.spanning(self.places.mean(axis=0))])


class _Tree:
    def __init__(self, view: Outline) -> None:
        self._view, self._plans = view, Plans(view)

    def bounded(self, nodes: list[_Node]) -> list[_Node]:
        jobs = min(self._view.search.settings.jobs, len(nodes))
        return list(Parallel(jobs, require="sharedmem")(map(delayed(self._bounded), nodes)))

    def _bounded(self, node: _Node) -> _Node:
        """The node, with a new ceiling if its plan gives a better one than it has inherited."""
        if len(node.part.limits) > 1 and node.part.is_empty:
            return replace(node, ceiling=-INF)
        try:
            rules = list(rules_over(self._view, node.part, node.plan, node.probes))
        except UnsupportedModelError:
            rules = []
        if not rules:
            return replace(node, turn=not node.turn)
        rule = min(reversed(rules), key=lambda each: each.ceiling)
        weights = rule.binding[:, 0]
        heavy = np.argsort(-weights)[:_MOST_PLACES]
        heavy = heavy[weights[heavy] > WHOLE * weights.max(initial=0.0)]
        binding = rule.binding[heavy, 1:] / weights[heavy, None]
        places = np.vstack(
            [rule.worst, binding] if rule.ceiling < INF else [binding, node.places[:2]]
        )
        turn = not (node.turn or self._gains(rule.ceiling, node.ceiling))
        return replace(node, places=places, ceiling=min(node.ceiling, rule.ceiling), turn=turn)

    def split(self, node: _Node) -> list[_Node]:
        """The node with a better plan, or trimmed, or else halved. Nothing if neither can help."""
        view, plans, worst = self._view, self._plans, node.places[0]
        if not node.revised:
            plans.add(view.explore(worst, node.plan).decision.x)
            plans.make_for(node.part, node.plan, node.places)
            if (better := plans.best(node.places, node.plan)) is not node.plan:
                tried = self._bounded(replace(node, plan=better, ceiling=INF))
                if tried.ceiling <= node.ceiling:
                    again = self._gains(tried.ceiling, node.ceiling)
                    return [replace(tried, revised=not again, turn=node.turn)]
                node = replace(node, places=np.vstack([node.places, tried.places[:2]]))
        trimmed = trim(view, worst, node.plan, node.ceiling - view.reached)
        cut = trimmed or plans.crossing(node.plan, node.places) or self._halving(node)
        if cut is None:
            return []
        children = []
        for sign in (1,) if trimmed else (1, -1):
            part = node.part.cut(sign * cut[0], sign * cut[1])
            places = _moved_into(part, node.places, sign * cut[0], sign * cut[1])
            plan = plans.best(places, node.plan)
            children.append(_Node(part, plan, places, node.ceiling, node.turn))
        return self.bounded(children)

    def _gains(self, new: float, old: float) -> bool:
        return new - self._view.reached < _HEADWAY * (old - self._view.reached)

    def _halving(self, node: _Node) -> tuple[Array, float] | None:
        """A band of latitude is halved, since a cap is narrow in every direction at once."""
        normal, probes = np.eye(node.part.dimension)[0], node.probes
        if node.turn:
            places = node.places if np.ptp(node.places, axis=0).max() > _APART else probes
            normal = np.linalg.svd(places - places[0], full_matrices=False)[2][0]
        ends = np.clip([np.min(probes @ normal), np.max(probes @ normal)], -1, 1)
        return None if np.ptp(ends) < WHOLE else (normal, float(np.cos(np.arccos(ends).mean())))


def _moved_into(part: Slice, places: Array, normal: Array, limit: float) -> Array:
    """The places, with those beyond a new cut turned onto its rim."""
    along = places @ normal
    across = places - np.outer(along, normal)
    lengths = np.maximum(np.linalg.norm(across, axis=1, keepdims=True), WHOLE)
    rim = limit * normal + across * np.minimum((1 - limit**2) ** 0.5 / lengths, 1 / WHOLE)
    moved = np.where((along > limit)[:, None], rim, places)
    inside = part.holds(moved)
    return moved[inside] if inside.any() else moved
