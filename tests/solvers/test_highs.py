"""HiGHS under our options, against enumeration, where rows miss a tie by about its tolerance."""

from itertools import product

import numpy as np
import pytest
from scipy import optimize, sparse

from pyomo_opcost.solvers import LinearModel, Settings


def near_tie(seed):
    """min cost·x with rows·x ≤ sides and 0 ≤ x ≤ upper. The first `whole` of x are integers."""
    rng = np.random.default_rng(seed)
    whole = rng.integers(1, 3)
    size, count = whole + rng.integers(1, 3), rng.integers(2, 4)
    rows, upper = rng.integers(-2, 3, (count, size)), rng.integers(1, 6, size)
    x = np.array([rng.integers(0, cap + 1) for cap in upper], float)
    x[whole:] = np.maximum(x[whole:] - rng.integers(0, 4, size - whole) / 4, 0)
    sides = rows @ x + rng.integers(0, 2, count) * rng.integers(0, 2, count)
    sides += rng.choice([-1, 1], count) * 10 ** rng.uniform(-9.5, -7, count)
    cost = rng.integers(-12, 13, size) / 4
    units = np.append(np.ones(whole), 2.0 ** rng.integers(0, 3, size - whole))
    scales = 0.5 ** rng.integers(0, 3, count)
    return cost * units, rows * units * scales[:, None], sides * scales, upper / units, whole


def enumerated(cost, rows, sides, upper, whole):
    solved = (
        optimize.linprog(
            cost, rows, sides, bounds=[*zip(z, z, strict=True), *((0, u) for u in upper[whole:])]
        )
        for z in product(*(range(int(cap) + 1) for cap in upper[:whole]))
    )
    return min((each.fun for each in solved if each.success), default=np.inf)


# Presolve gets each of the later seeds wrong.
@pytest.mark.parametrize("seed", [*range(10), 1416, 3747, 4052, 5043, 5448, 5554, 5665, 6303, 9753])
def test_a_near_tie_does_not_hide_the_optimum(seed):
    cost, rows, sides, upper, whole = near_tie(seed)
    integer = np.arange(len(cost)) < whole
    model = LinearModel(sparse.csr_array(rows), sides - np.inf, sides, 0 * upper, upper, integer)
    model.set_cost(cost)
    found = model.solve(Settings(), abs_gap=1e-10)
    value = np.inf if found.x is None else found.bound
    loose, tight = (enumerated(cost, rows, sides + room, upper, whole) for room in (1e-6, -1e-6))
    assert loose - 1e-6 <= value <= tight + 1e-6
