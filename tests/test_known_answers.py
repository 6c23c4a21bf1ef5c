import pytest

from tests.paper import EXAMPLES, known, needs_shared

pytestmark = needs_shared


def check(result, row):
    size = result.loss - result.least_loss + row["c1"] * abs(result.policy_value)
    assert result.status == "optimal"
    # The known objectives are printed to ten digits.
    assert result.objective == pytest.approx(row["objective"], abs=1e-5 * size, rel=1e-9)
    assert result.policy_value == pytest.approx(row["policy_value"], rel=1e-4)
    assert result.loss == pytest.approx(row["loss"], rel=1e-4)


@pytest.mark.parametrize(("name", "row"), known("solve"))
def test_solve(name, row):
    problem = EXAMPLES[name](ridge=row["ridge"], radius=row["radius"])
    check(problem.solve(row["bias"], row["c1"]), row)


CONVEX = {("clinic", "optimistic"), ("housing", "pessimistic")}


@pytest.mark.parametrize("solver", ["highs", "scip", "gurobi_direct"])
@pytest.mark.parametrize(
    ("name", "row"), [(name, row) for name, row in known("solve") if row["c1"] in (2500, 70)]
)
def test_solve_on_a_named_solver(name, row, solver):
    if solver == "highs" and (name, row["bias"]) not in CONVEX:
        pytest.skip("HiGHS takes only the convex cells")
    problem = EXAMPLES[name](ridge=row["ridge"], radius=row["radius"])
    result = problem.solve(row["bias"], row["c1"], solver=solver)
    check(result, row)
    assert result.solver == solver


@pytest.mark.parametrize(("name", "row"), known("cost_range"))
def test_cost_range_and_robust(name, row):
    problem = EXAMPLES[name]()
    ends = problem.cost_range(relative_slack=row["relative_slack"])
    robust = problem.robust(relative_slack=row["relative_slack"])
    results = {"optimistic": ends.optimistic, "pessimistic": ends.pessimistic, "robust": robust}
    for end, result in results.items():
        assert result.status == "optimal"
        assert result.policy_value == pytest.approx(row[end], rel=1e-4)
