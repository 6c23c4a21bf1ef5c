"""Regret and training time of the decision losses: `python -m benchmarks.learning [--quick]`."""

import argparse
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import pyomo.environ as pyo

import pyomo_opcost as oc
from benchmarks.measure import print_table
from models.shortest_path import past_trips, road_grid

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
TEST_INSTANCES = 1000
RIDGES = [1, 3, 10, 30]
PYEPO_EPOCHS = {100: 20, 1000: 10}  # by instances; more barely lower its regret


def fitted(learner, X, costs):
    """The proved fit, and the CPU seconds that it took."""
    began = time.process_time()
    learner.fit(X, costs)
    assert learner.status_ == "optimal", learner.gap_
    return learner, time.process_time() - began


def trips(count, seed, tests=TEST_INSTANCES):
    X, times = past_trips(count + tests, seed=seed)
    return (X[:count], times[:count]), (X[count:], times[count:])


def pyepo_spo(X, costs, seed):
    """PyEPO's SPO+ with a linear model on Pyomo and HiGHS: a predictor, and its training time."""
    import pyepo
    import torch
    from pyepo.model.omo import shortestPathModel

    torch.manual_seed(seed)
    model = shortestPathModel((5, 5), solver="appsi_highs")
    assert list(model.arcs) == list(road_grid().time.index_set())
    net = torch.nn.Linear(X.shape[1], costs.shape[1])
    optimiser = torch.optim.Adam(net.parameters(), lr=1e-2)
    began = time.process_time()
    instances = pyepo.data.dataset.optDataset(model, X, costs)
    loss = pyepo.func.SPOPlus(model, processes=1)
    for _ in range(PYEPO_EPOCHS[len(X)]):
        for x, *truth in torch.utils.data.DataLoader(instances, batch_size=32, shuffle=True):
            optimiser.zero_grad()
            loss(net(x), *truth).backward()
            optimiser.step()
    seconds = time.process_time() - began
    return lambda X: net(torch.tensor(X, dtype=torch.float32)).detach().numpy(), seconds


def shortest_path(count, seeds, tests, tune, pyepo_seeds):
    m, runs = road_grid(), []
    for seed in range(1, seeds + 1):
        train, test = trips(count, seed, tests)
        for loss in ("squared", "spo+"):
            learner, seconds = fitted(oc.DecisionRegressor(m, m.time, loss=loss), *train)
            runs.append((loss, seed, learner.regret(*test), seconds))
            if tune:
                began = time.process_time()
                table = oc.compare_losses(learner, *train, losses=[loss], ridge=RIDGES, cv=3)
                fitted(learner.set_params(ridge=table.ridge[0]), *train)
                seconds = time.process_time() - began
                runs.append(
                    (f"{loss}, cross-validated ridge", seed, learner.regret(*test), seconds)
                )
        if seed <= pyepo_seeds:
            predict, seconds = pyepo_spo(*train, seed)
            runs.append(
                ("PyEPO spo+", seed, oc.regret(m, m.time, predict(test[0]), test[1]), seconds)
            )
    runs = pd.DataFrame(runs, columns=["method", "seed", "regret", "seconds"])
    by_method = {name: run.set_index("seed") for name, run in runs.groupby("method", sort=False)}
    squared, spo = by_method["squared"], by_method["spo+"]
    rows = [
        {
            "method": name,
            "seeds": len(run),
            "test regret": f"{run.regret.mean():.2%}",
            "seeds below squared": int((run.regret < squared.regret[run.index]).sum()),
            "spo+ on these seeds": f"{spo.regret[run.index].mean():.2%}",
            "training CPU": f"{run.seconds.mean():.2f} s",
            "time over spo+": f"{run.seconds.sum() / spo.seconds[run.index].sum():.2f}",
        }
        for name, run in by_method.items()
    ]
    print_table(f"Shortest path, {count:,} training instances", rows)


def growth(counts):
    m = road_grid()
    rows = []
    for loss in ("one_sided", "spo+"):
        learner = oc.DecisionRegressor(m, m.time, loss=loss)
        seconds = [fitted(learner, *past_trips(count))[1] for count in counts]
        times = {f"{count:,}": f"{s:.2f} s" for count, s in zip(counts, seconds, strict=True)}
        rows.append({"loss": loss, **times, "last over first": f"{seconds[-1] / seconds[0]:.1f}"})
    print_table("Training CPU time by the number of instances", rows)


def knapsack(weights, capacity):
    m = pyo.ConcreteModel()
    m.price = pyo.Param(range(len(weights)), mutable=True)
    m.run = pyo.Var(range(len(weights)), domain=pyo.Binary)
    m.room = pyo.Constraint(expr=sum(w * m.run[i] for i, w in enumerate(weights)) <= capacity)
    m.income = pyo.Objective(expr=pyo.sum_product(m.price, m.run), sense=pyo.maximize)
    return m


def energy(capacities, days):
    """`days` limits the training and the test set, or is None for all."""
    if not (DATA / "icon_energy_train.csv").exists():
        print("\nThe energy knapsack is skipped: ../shared/data is absent.")
        return
    weights = pd.read_csv(DATA / "icon_knapsack_weights.csv")["weight"].tolist()
    parts = [pd.read_csv(DATA / f"icon_energy_{part}.csv") for part in ("train", "test")]
    parts = [part.iloc[:, 2:].to_numpy().reshape(-1, len(weights), 9)[:days] for part in parts]
    both = np.concatenate(parts)
    split = np.split(np.arange(len(both)), [len(parts[0])])
    rows = {}
    for capacity in capacities:
        m = knapsack(weights, capacity)
        learner = oc.DecisionRegressor(m, m.price)
        table = oc.compare_losses(learner, both[..., :-1], both[..., -1], cv=[split])
        assert (table.status == "optimal").all()
        for run in table.sort_values("loss").itertuples():
            cell = f"{run.regret:.2%}" + (f" ± {run.std_error:.2%}" if run.std_error else "")
            rows.setdefault(run.loss, {"loss": run.loss})[f"capacity {capacity}"] = cell
    print_table("Energy knapsack: test regret ± error against the best", list(rows.values()))


def main(quick=False, pyepo_seeds=1):
    if quick or not find_spec("pyepo"):
        pyepo_seeds = 0
        print("PyEPO is skipped:", "this is a quick run." if quick else "it is not installed.")
    if quick:
        shortest_path(30, seeds=1, tests=50, tune=False, pyepo_seeds=0)
        growth([20, 60])
        energy([60], days=10)
        return
    shortest_path(1000, 10, TEST_INSTANCES, tune=False, pyepo_seeds=pyepo_seeds)
    shortest_path(100, 10, TEST_INSTANCES, tune=True, pyepo_seeds=pyepo_seeds)
    growth([1000, 3000, 10000])
    energy([60, 120, 180], days=None)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="small sizes, to check correctness")
    parser.add_argument("--pyepo-seeds", type=int, default=1, help="seeds to train PyEPO on")
    main(**vars(parser.parse_args()))
