"""The paper's problems, on our own data and, where ../shared is present, on the paper's."""

import json

import pytest

import pyomo_opcost as oc
from tests import own_answers, paper
from tests.paper import EXAMPLES, known, needs_shared

OWN = json.loads(own_answers.PATH.read_text())
# With no case at all, pytest would skip without saying why.
ABSENT = [("absent", {"c1": 70})]


def own_problem(name, **options):
    data = OWN[name]
    return getattr(paper, f"{name}_problem")(data["X"], data["y"], data["X_new"], **options)


@pytest.mark.parametrize(("name", "row"), [(n, row) for n in OWN for row in OWN[n]["solve"]])
def test_solve_on_our_own_data(name, row):
    problem = own_problem(name, ridge=row["ridge"], radius=row["radius"])
    check(problem.solve(row["bias"], row["c1"]), row)


@pytest.mark.parametrize(("name", "row"), [(n, row) for n in OWN for row in OWN[n]["cost_range"]])
def test_cost_range_on_our_own_data(name, row):
    ends = own_problem(name).cost_range(relative_slack=row["relative_slack"])
    assert set(ends.to_frame()["status"]) == {"optimal"}
    expected = sorted([row["optimistic"], row["pessimistic"]])
    assert [ends.low, ends.high] == pytest.approx(expected, rel=1e-6)


def check(result, row):
    size = result.loss - result.least_loss + row["c1"] * abs(result.policy_value)
    assert result.status == "optimal"
    # The known objectives are printed to ten digits.
    assert result.objective == pytest.approx(row["objective"], abs=1e-5 * size, rel=1e-9)
    assert result.policy_value == pytest.approx(row["policy_value"], rel=1e-4)
    assert result.loss == pytest.approx(row["loss"], rel=1e-4)


@needs_shared
@pytest.mark.parametrize(("name", "row"), known("solve") or ABSENT)
def test_solve(name, row):
    problem = EXAMPLES[name](ridge=row["ridge"], radius=row["radius"])
    check(problem.solve(row["bias"], row["c1"]), row)


CONVEX = {("clinic", "optimistic"), ("housing", "pessimistic")}


@needs_shared
@pytest.mark.parametrize("solver", ["highs", "scip", "gurobi_direct"])
@pytest.mark.parametrize(
    ("name", "row"),
    [(name, row) for name, row in known("solve") or ABSENT if row["c1"] in (2500, 70)],
)
def test_solve_on_a_named_solver(name, row, solver):
    if solver == "highs" and (name, row["bias"]) not in CONVEX:
        with pytest.raises(oc.SolverError, match="cannot take"):
            EXAMPLES[name]().solve(row["bias"], row["c1"], solver=solver)
        return
    problem = EXAMPLES[name](ridge=row["ridge"], radius=row["radius"])
    result = problem.solve(row["bias"], row["c1"], solver=solver)
    check(result, row)
    assert result.solver == solver


@needs_shared
@pytest.mark.parametrize(("name", "row"), known("cost_range") or ABSENT)
def test_cost_range_and_robust(name, row):
    problem = EXAMPLES[name]()
    ends = problem.cost_range(relative_slack=row["relative_slack"])
    robust = problem.robust(relative_slack=row["relative_slack"])
    results = {"optimistic": ends.optimistic, "pessimistic": ends.pessimistic, "robust": robust}
    for end, result in results.items():
        assert result.status == "optimal"
        assert result.policy_value == pytest.approx(row[end], rel=1e-4)
