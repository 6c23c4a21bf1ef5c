"""Large policies, from the user's block to the verified result, beside the peers."""

import warnings
from statistics import median

import pyomo_opcost as oc
from benchmarks import peers
from benchmarks.families import Case, facilities, knapsack, network, transport
from benchmarks.measure import print_table, timed

FULL = [
    (knapsack, 200),
    (knapsack, 2000),
    (network, 1000),
    (network, 10_000),
    (transport, 100),
    (facilities, 20),
]
QUICK = [(knapsack, 20), (network, 40), (transport, 4), (facilities, 3)]
FIRST_SEED, RISE, LIMIT = 100, 0.05, 10.0


def main(quick: bool) -> None:
    peers.plain_solve(_loaded(knapsack(5, 0)))  # imports are not part of any solve
    peers.by_hand(network(40, 0), 1.0)
    convex, nonconvex = [], []
    for family, size in QUICK if quick else FULL:
        cases = [_loaded(family(size, FIRST_SEED + k)) for k in range(1 if quick else 3)]
        convex.append(_convex(cases, RISE, quick))
        nonconvex.append(_nonconvex(cases, RISE, quick))
    print_table("Convex cells", convex)
    print_table("Non-convex cells", nonconvex)


def _loaded(case: Case) -> Case:
    sequential = case.problem().solve()
    case.model.value.store_values(sequential.predictions["value"].to_dict())
    case.data["plain"] = timed(peers.plain_solve, case)[0]
    return case


def _ours(
    case: Case, bias: str, rise: float, limit: float | None = None
) -> tuple[float, oc.Result]:
    with warnings.catch_warnings(action="ignore", category=oc.OpCostWarning):
        c1 = case.problem().c1_grid(bias, loss_rise=rise, time_limit=limit)[-1]
        return timed(lambda: case.problem().solve(bias, c1, time_limit=limit))


def _excess(objective: float, result: oc.Result) -> float:
    """As a share of the objective, less the least loss."""
    size = result.loss - result.least_loss + result.c1 * abs(result.policy_value)
    return (objective - result.objective) / size


def _summary(cases: list[Case], runs: list[tuple[float, oc.Result]]) -> dict:
    pairs = list(zip(cases, runs, strict=False))
    return {
        "policy": cases[0].name,
        "loss rise": f"{median(result.loss / result.least_loss - 1 for _, result in runs):.0%}",
        "seconds": median(seconds for seconds, _ in runs),
        "plain solves": median(seconds / case.data["plain"] for case, (seconds, _) in pairs),
    }


def _nelder_mead(case: Case, result: oc.Result, seconds: float) -> tuple[float, bool, float]:
    spent, (objective, stopped) = timed(peers.nelder_mead, case, result.bias, result.c1, seconds)
    assert objective >= result.bound - 1e-9 * abs(result.bound), "a heuristic beat our bound"
    return spent, stopped, _excess(objective, result)


def _cvxpy(case: Case, result: oc.Result) -> float:
    """Its time over ours. Short runs are noisy, so the two take turns for up to a second."""
    ratios, total = [], 0.0
    while total < 1 and len(ratios) < 9:
        spent, objective = timed(peers.by_hand, case, result.c1)
        assert abs(_excess(objective, result)) < 1e-5, "CVXPY disagrees"
        ratios.append(spent / timed(lambda: case.problem().solve(result.bias, result.c1))[0])
        total += spent
    return median(ratios)


def _convex(cases: list[Case], rise: float, quick: bool) -> dict:
    runs = [_ours(case, case.convex_bias, rise) for case in cases]
    assert all(result.status == "optimal" for _, result in runs)
    row = _summary(cases, runs)
    if cases[0].data.keys() & {"tails", "supply"}:
        row["CVXPY ÷ ours"] = median(map(_cvxpy, cases, (result for _, result in runs)))
    seconds, result = runs[0]
    budget = 0.2 if quick else min(101 * seconds, 5.0)
    spent, stopped, excess = _nelder_mead(cases[0], result, budget)
    ratio = f"{'' if stopped else 'over '}{spent / seconds:.0f}"
    return row | {"Nelder–Mead ÷ ours": ratio, "its excess then": f"{excess:.1e}"}


def _nonconvex(cases: list[Case], rise: float, quick: bool) -> dict:
    runs = []
    for case in cases:
        runs.append(_ours(case, case.nonconvex_bias, rise, LIMIT))
        if runs[-1][1].status != "optimal":
            break  # a slow row is measured once
    proved, result = sum(result.status == "optimal" for _, result in runs), runs[0][1]
    assert proved or not quick
    row = _summary(cases, runs) | {
        "proved": f"{proved} of {len(runs)}",
        "worst gap": f"{max(result.gap for _, result in runs):.1e}",
    }
    if not proved:
        return row  # `brackets` compares these with the peers
    bound = peers.plain_bilinear(cases[0], result.c1, 0.5 if quick else 5.0)
    assert _excess(bound, result) <= 1e-5, "SCIP's bound lies above our solution"
    excess = _nelder_mead(cases[0], result, 0.2 if quick else 3.0)[2]
    return row | {
        "plain SCIP's gap at 5 s": f"{-_excess(bound, result):.1e}",
        "Nelder–Mead's excess at 3 s": f"{excess:.1e}",
    }
