"""The paper's two problems on made-up data, with answers that CVXPY finds by enumeration.

`python -m tests.own_answers` writes own_answers.json. It imports nothing from the library.
"""

import json
from itertools import combinations, product
from pathlib import Path

import cvxpy as cp
import numpy as np

PATH = Path(__file__).with_suffix(".json")
# The clinic's three routes through its six stations, and every purchase of up to three houses.
ROUTES = [[1, 0, 1, 0, 0, 1], [0, 1, 0, 1, 0, 1], [1, 0, 0, 0, 1, 0]]
PURCHASES = [np.isin(range(6), bought) for k in range(4) for bought in combinations(range(6), k)]
OUTLAYS = np.array([12, 15, 10, 8, 13, 3])


def optimum(data, up, c1=0.0, ridge=0.0, radius=None, slack=None):
    """Both problems have V = the greatest of a few linear pieces, which is pushed up or down."""
    beta = cp.Variable(len(data["X"][0]))
    loss = cp.sum_squares(np.array(data["X"]) @ beta - data["y"]) + ridge * cp.sum_squares(beta)
    limits = [cp.norm(beta) <= radius] if radius else []
    pieces = np.array(data["pieces"]) @ (np.array(data["X_new"]) @ beta - data["outlays"])
    if slack is not None:
        limits.append(
            loss <= (1 + slack) * cp.Problem(cp.Minimize(loss), limits).solve(cp.CLARABEL)
        )
    found = []
    for value in [-piece for piece in pieces] if up else [cp.max(pieces)]:
        score = value if slack is not None else loss + c1 * value
        best = cp.Problem(cp.Minimize(score), limits).solve(cp.CLARABEL)
        found.append((best, float(loss.value), float(pieces.value.max())))
    return dict(zip(["objective", "loss", "policy_value"], min(found), strict=True))


def answers(name, rng):
    X, X_new = rng.uniform(1, 4, (12, 3)).round(1), rng.uniform(1, 4, (6, 3)).round(1)
    y, clinic = (X @ [3, 2, -1] + rng.normal(0, 2, 12)).round(1), name == "clinic"
    data = {"X": X.tolist(), "y": y.tolist(), "X_new": X_new.tolist()}
    given = data | {"pieces": ROUTES if clinic else PURCHASES, "outlays": OUTLAYS * (not clinic)}
    ups = {"optimistic": not clinic, "pessimistic": clinic}
    data["solve"] = [
        {"bias": bias, "c1": c1, "ridge": ridge, "radius": radius}
        | optimum(given, ups[bias], c1, ridge, radius)
        for bias, c1, (ridge, radius) in product(ups, (2, 9), [(0, None), (1, None), (0, 3.2)])
    ]
    data["cost_range"] = [
        {"relative_slack": slack}
        | {bias: optimum(given, up, slack=slack)["policy_value"] for bias, up in ups.items()}
        for slack in (0.05, 0.5)
    ]
    return data


if __name__ == "__main__":
    rng = np.random.default_rng(2026)
    text = json.dumps({name: answers(name, rng) for name in ("clinic", "housing")})
    PATH.write_text(text.replace(' {"', '\n {"').replace('], "', '],\n "') + "\n")
