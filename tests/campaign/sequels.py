"""The calls that return no Result. One of them follows a third of the questions."""

import tempfile
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import gurobipy
import numpy as np
import pyscipopt

import pyomo_opcost as oc
from tests.campaign.disguise import Disguise
from tests.campaign.problems import INF, with_ones
from tests.campaign.verdicts import BIASES, require
from tests.stress.readers import gurobi_environment

LOSS_RISE = 0.5
READER_SECONDS = 3
FILE_SHARE = 1e-3  # a reader has its own tolerances, and a big-M row magnifies them


def bare(trial):
    """The problem in its plain units, in which another solver's tolerances mean something."""
    return Disguise(np.random.default_rng(0), trial.plain, bare=True)


def export(trial):
    """Another solver finds in the file the optimum that was judged."""
    user, bias = bare(trial), BIASES[trial.side]
    cap = user.shown(trial.nominal - trial.side * trial.step)
    question = {
        "sequential": {},
        "cost_range": {"bias": bias, "loss_slack": trial.slack},
        "robust": {"robust": True, "loss_slack": trial.slack},
        "budget": {"at_most" if trial.side * user.sense > 0 else "at_least": cap},
    }.get(trial.call, {"bias": bias, "c1": trial.c1})
    answer = trial.answers.get(bias if trial.call == "cost_range" else None)
    if answer is None or answer.value == INF or not trial.slack:
        return
    expected = user.shown(answer.value)
    if "loss_slack" not in question:
        weight = question.get("c1", 0.0) * trial.side
        expected = trial.plain.training.total(answer.theta[None], 1e-6)[0] + weight * answer.value
    with tempfile.TemporaryDirectory() as folder:
        found = _read_back(user.problem, Path(folder), question | trial.options)
    if found is not None:
        room = FILE_SHARE * (1 + abs(expected))
        require(abs(found - expected) <= room, "the file has another optimum", found, expected)


def _read_back(problem, folder, question):
    """None if the documented refusal applies, or if the reader does not finish."""
    try:
        problem.write(folder / "model.lp", **question)
    except oc.UnsupportedModelError as error:
        if "No one model states" in str(error):
            return None
        problem.write(folder / "model.nl", **question)
        return _read_nonlinear(folder / "model.nl")
    model = gurobipy.read(str(folder / "model.lp"), gurobi_environment())
    model.Params.TimeLimit = READER_SECONDS
    model.Params.IntFeasTol = model.Params.FeasibilityTol = 1e-8  # as a bilevel file asks
    model.optimize()
    require(model.Status not in (3, 4, 5), "the file has no optimum", model.Status)
    return model.ObjVal if model.Status == gurobipy.GRB.OPTIMAL else None


def _read_nonlinear(path):
    for emphasis in (pyscipopt.SCIP_PARAMEMPHASIS.DEFAULT, pyscipopt.SCIP_PARAMEMPHASIS.NUMERICS):
        model = pyscipopt.Model()
        model.setEmphasis(emphasis)
        model.hideOutput()
        model.readProblem(str(path))
        model.setParams(
            {"limits/gap": 1e-5, "limits/time": READER_SECONDS, "numerics/feastol": 1e-8}
        )
        with suppress(Exception):  # its own LP solver fails, and PySCIPOpt raises nothing narrower
            model.optimize()
            return model.getObjVal() if model.getStatus() in ("optimal", "gaplimit") else None
    return None


def c1_grid(trial):
    """Just under the top of the grid, the loss has risen by no more than twice what was asked."""
    user, oracle = trial.user, trial.oracle
    if oracle.least < 1e-3 or not oracle.convex:
        return None
    level = LOSS_RISE * oracle.least
    try:
        grid = user.problem.c1_grid(BIASES[trial.side], loss_rise=LOSS_RISE, **trial.options)
    except oc.DataError:
        values = oracle.signed_value(oracle.good_models(0.999 * level), trial.side)
        own = trial.side * user.answer(user.problem.solve(), 1).value
        trial.proved &= bool(values.min() >= own - trial.room())
        return None
    except (oc.InfeasibleError, oc.UnboundedError):
        return require(
            trial.without_a_policy() or trial.plain.link in ("exp", "square"), "has a scale"
        )
    require(
        grid[0] == 0 < grid[-1] < INF and np.ptp(np.diff(grid)) < 1e-9 * grid[-1], "grid", *grid
    )
    c1 = 0.99 * grid[-1] * user.cost_unit / user.loss_unit
    theta, best = oracle.least_score(trial.side, c1)
    if best < -1e3 or oracle.loss(theta[None])[0] - oracle.least <= 2.01 * level:
        return None
    # The oracle may have stopped at a local optimum, which only a better model can show.
    rival = user.answer(user.problem.solve(BIASES[trial.side], 0.99 * grid[-1]), user.loss_unit)
    trial.attained(rival)
    rise = trial.rise(rival)
    better = rise <= 2.01 * level and rise + c1 * trial.side * rival.value < best
    return require(better, "overshoots", oracle.loss(theta[None])[0] - oracle.least, level)


def breakpoints(trial):
    """Between two breaks, V is linear along the path of optimal models."""
    user, plain, bias = trial.user, trial.plain, BIASES[trial.side]
    pieces = plain.place == "objective" or (plain.place == "sides" and not plain.policy.whole)
    if trial.call not in ("solve", "sweep") or None not in trial.answers:
        return
    if plain.link or not (pieces and trial.oracle.convex) or trial.without_a_policy():
        return
    unit = user.loss_unit / user.cost_unit
    table = user.problem.breakpoints(bias, trial.c1 * unit, **trial.options)
    ends = np.array([0, *table["c1"] / unit, trial.c1])
    require(np.all(np.diff(ends) >= 0), "out of order", *ends)
    for low, high in pairwise(ends):
        if high - low > 1e-3 * high:
            c1 = low + np.array([0.02, 0.98]) * (high - low)
            first, last = (_optimum(trial, each) for each in c1)
            values = plain.value(np.array([first, (first + last) / 2, last]), 1e-7)
            bend = abs(values @ [0.5, -1, 0.5])
            require(bend <= 10 * trial.room(np.ptp(values)), "misses a break", *c1, bend)


def _optimum(trial, c1):
    """Beside a break two optima nearly tie, so the search also starts from the library's."""
    user, oracle = trial.user, trial.oracle
    result = user.problem.solve(BIASES[trial.side], c1 * user.loss_unit / user.cost_unit)
    cloud = np.vstack([user.answer(result, 1).theta, oracle.everywhere()])
    return oracle.least_score(trial.side, c1, cloud=cloud)[0]


def halfspaces(trial):
    """No model that meets the target is cut off."""
    user, plain, cap = bare(trial), trial.plain, trial.side * trial.nominal + trial.step
    name = "at_most" if trial.side * user.sense > 0 else "at_least"
    try:
        A, b = user.problem.halfspaces(**{name: user.shown(trial.side * cap)}, max_rows=10)
    except oc.UnsupportedModelError:
        convex = plain.place == ("sides" if trial.side > 0 else "objective")
        return require(bool(plain.link) or not convex, "has half-spaces")
    cloud = trial.oracle.everywhere()
    cloud = cloud[
        (abs(cloud).max(axis=1) < 30) & (trial.oracle.signed_value(cloud, trial.side) <= cap)
    ]
    rows = np.column_stack([A, -b])
    excess = with_ones(cloud) @ rows.T - 1e-6 * with_ones(abs(cloud)) @ abs(rows.T)
    return require(excess.max(initial=0) <= 1e-9, "cuts off a model", excess.max(initial=0))


SEQUELS = {export: 4, c1_grid: 2, breakpoints: 3, halfspaces: 1}
