"""Advances the methods that apply to each goal, cheapest first, until its certificate closes."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from pyomo_opcost.arrays import INF
from pyomo_opcost.certificate import Bound, Certificate, Verdict
from pyomo_opcost.errors import DataError, SolverError, UnsupportedModelError, listing
from pyomo_opcost.formulations import Goal, Instance
from pyomo_opcost.methods import METHODS
from pyomo_opcost.policy import Policy
from pyomo_opcost.policy.solver import OutOfTimeError
from pyomo_opcost.search.evaluator import Evaluator
from pyomo_opcost.search.incumbent import alternate, first_point, tangent
from pyomo_opcost.search.method import (
    Candidate,
    Declined,
    Effort,
    Enough,
    Method,
    Pause,
    Role,
    Search,
    Step,
)
from pyomo_opcost.search.pool import Point
from pyomo_opcost.search.verify import verify
from pyomo_opcost.search.yardstick import best, witness
from pyomo_opcost.solvers import SOLVERS, Settings, SolverChoiceError, choose_solver

_NEARLY_PROVED = 1e-3  # a gap that is left to the solver's tolerances, and not to the method
_SCOUTING_GAP = 1e-3


def choices(instance: Instance, goal: Goal) -> list[Method]:
    """The methods that apply, in the order that they start."""
    structure = instance.structure
    usable = [method for method in METHODS if method.declines(structure, goal) is None]
    return sorted(usable, key=lambda method: method.effort(structure, goal))


def plan(instance: Instance, goal: Goal, solver: str | None, name: str | None) -> list[Method]:
    """What may run under the caller's choices. It refuses a choice that cannot work."""
    methods = choices(instance, goal)
    if name is not None:
        names = [method.name for method in methods if method.role is not Role.ASSISTS]
        if name not in names:
            raise DataError(
                f"method={name!r} does not fit here. Choose from {listing(map(repr, names))}."
            )
        methods = [m for m in methods if m.role is Role.ASSISTS or m.name == name]
    elif solver not in (None, *SOLVERS) and any(
        m.portable and m.role is Role.PROVES for m in methods
    ):
        methods = [method for method in methods if method.portable]
    usable: list[Method] = []
    for method in methods:
        try:
            choose_solver(method.features(instance, goal) or set(), solver)
        except SolverChoiceError:
            if not any(earlier.role is Role.PROVES for earlier in usable):
                raise
        else:
            usable.append(method)
    return usable


@dataclass
class _Turn:
    method: Method
    effort: Effort
    steps: Iterator[Step] | None = None
    cut_short: bool = False


class Run:
    """One goal on its way to a proof."""

    def __init__(
        self,
        evaluator: Evaluator,
        goal: Goal,
        methods: Sequence[Method],
        settings: Settings,
        *,
        fallback: Sequence[Method] = (),
        enough: Enough | None = None,
        watch: Callable[[Run], None] | None = None,
        dearest: Effort = Effort.LAST,
    ) -> None:
        """`fallback` takes over if a method that the caller named declines on the way.

        No step of more than the `dearest` effort is taken.
        """
        self.evaluator, self.goal, self.settings = evaluator, goal, settings
        self.certificate = Certificate[Point]()
        self.declined: dict[str, str] = {}
        """The methods that gave up, and why."""
        self.ran: list[Method] = []
        self.spent, self.out_of_time = 0.0, False
        self.search = Search(goal, evaluator, self.certificate, settings, self.ask, self.scout)
        self._enough, self._watch, self._dearest = enough, watch, dearest
        self._queue, self._fallback = (
            self._turns(methods),
            [m for m in fallback if m not in methods],
        )
        self._checked: Point | None = None

    @property
    def verdict(self) -> Verdict:
        """At the call's own gap, even if the run was allowed to stop at a wider one."""
        late = self.out_of_time and not self.close_enough
        return self.certificate.verdict(self.evaluator.settings.rel_gap, late)

    @property
    def close_enough(self) -> bool:
        return self.certificate.verdict(self.settings.rel_gap).cause is None

    @property
    def point(self) -> Point | None:
        return None if self.certificate.incumbent is None else self.certificate.incumbent.point

    @property
    def satisfied(self) -> bool:
        """Whether the caller's own rule for stopping is met."""
        return self._enough is not None and self._enough(self.certificate)

    @property
    def done(self) -> bool:
        if not self._queue or self.effort > self._dearest or self.satisfied:
            return True
        if self.certificate.incumbent is None:
            return self.certificate.bound == INF
        return self.certificate.verdict(self.settings.rel_gap).gap <= self.settings.rel_gap

    @property
    def effort(self) -> Effort:
        return min(turn.effort for turn in self._queue)

    def start(self) -> None:
        first_point(self.evaluator)
        self._verify_pool()

    def advance(self) -> None:
        """One step of the cheapest method."""
        turn, began = min(self._queue, key=lambda each: each.effort), time.monotonic()
        if turn.steps is None:
            turn.steps, turn.cut_short = turn.method.steps(self.search), False
            self.ran.append(turn.method)
        try:
            step = next(turn.steps, None)
        except SolverChoiceError:
            raise
        except (SolverError, UnsupportedModelError) as failure:
            step = Declined(str(failure))
        turn.cut_short |= self.settings.expired
        if isinstance(step, Effort):
            turn.effort = step
        elif isinstance(step, Pause):
            self._queue.sort(key=lambda each: each is turn)
        elif isinstance(step, Bound):
            self.certificate.add(replace(step, seconds=time.monotonic()))
        elif isinstance(step, Candidate):
            self._verify(step)
        else:
            self._retire(turn, step)
        self._verify_pool()
        self.spent += time.monotonic() - began

    def finish(self) -> None:
        evaluator, goal, point = self.evaluator, self.goal, self.point
        if point is not None and not goal.committed:
            with suppress(SolverError):
                if not self.done and point is evaluator.nominal:  # one step is worth the grace
                    alternate(evaluator, goal, tangent(evaluator, point), rounds=1)
                evaluator.resume(point)
            self._verify_pool()
        self.out_of_time = self.settings.expired

    def _turns(self, methods: Sequence[Method]) -> list[_Turn]:
        return [_Turn(m, m.effort(self.evaluator.structure, self.goal)) for m in methods]

    def _retire(self, turn: _Turn, last: Declined | None) -> None:
        if turn.cut_short:  # it starts again, after the quick ones, if there is time left
            turn.steps, turn.effort = None, max(turn.effort, Effort.MODERATE)
            return
        self._queue.remove(turn)
        if last is not None:
            self.declined[turn.method.name] = last.reason
            if turn.method.role is not Role.ASSISTS:
                self._queue, self._fallback = self._queue + self._turns(self._fallback), []
        elif turn.method.role is Role.PROVES and self.verdict.gap <= _NEARLY_PROVED:
            self._queue = [each for each in self._queue if each.method.role is not Role.PROVES]

    def _verify(self, candidate: Candidate) -> None:
        with suppress(OutOfTimeError):
            if (checked := verify(self.evaluator, self.goal, candidate)) is not None:
                self.certificate.add(checked)

    def _verify_pool(self) -> None:
        """Check the pool's best model, and the next best for as long as they fail."""
        evaluator, goal = self.evaluator, self.goal
        while not goal.committed:
            point = witness(evaluator, goal) or best(evaluator, goal)
            if point is None or point is self._checked:
                break
            self._checked = point
            self._verify(Candidate(point.z))
        if self._watch is not None:
            self._watch(self)

    def ask(
        self,
        goal: Goal,
        policy: Policy | None = None,
        rel_gap: float | None = None,
        enough: Enough | None = None,
        *,
        brief: bool = False,
    ) -> Certificate[Point]:
        side = self._side_run(goal, policy, rel_gap, enough, brief)
        self.certificate.distrust(side.verdict.conflicts)
        return side.certificate

    def scout(self, goal: Goal) -> None:
        self._side_run(goal, None, _SCOUTING_GAP, None, brief=True)

    def _side_run(
        self,
        goal: Goal,
        policy: Policy | None,
        rel_gap: float | None,
        enough: Enough | None,
        brief: bool,
    ) -> Run:
        evaluator, rel_gap = self.evaluator, rel_gap or self.evaluator.settings.rel_gap
        settings = replace(evaluator.settings.auxiliary(), rel_gap=rel_gap, brief=brief)
        if policy is not None:
            evaluator = Evaluator(Instance(evaluator.space, policy), settings)
        side = Run(evaluator, goal, choices(evaluator.instance, goal), settings, enough=enough)
        advance_all([side])
        return side


def advance_all(runs: Sequence[Run]) -> None:
    """Every goal takes its cheap steps before any takes a dear one, and the time is shared."""
    settings = runs[0].settings
    for run in runs:
        run.start()
        run.advance()  # what the best fit proves costs no time, so it is never left out
    while (waiting := [run for run in runs if not run.done]) and not settings.expired:
        run, left = min(waiting, key=lambda each: (each.effort, each.spent)), settings.seconds_left
        even = (left + sum(each.spent for each in waiting)) / len(waiting) - run.spent
        with settings.clock.share(max(even, left / len(waiting))):
            run.advance()
    for run in runs:
        run.finish()
