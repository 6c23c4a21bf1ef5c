"""Three solvers that read an exported file and share no code with the writer.

Each returns the optimum and the value of every variable by name.
"""

from functools import cache

import gurobipy
import highspy
import pyscipopt


def scip(path):
    model = pyscipopt.Model()
    model.hideOutput()
    model.readProblem(str(path))
    model.setParams({"limits/gap": 1e-6, "limits/time": 50})
    model.optimize()
    assert model.getStatus() in ("optimal", "gaplimit")
    return model.getObjVal(), {x.name: model.getVal(x) for x in model.getVars()}


def highs(path):
    model = highspy.Highs()
    model.silent()
    assert model.readModel(str(path)) != highspy.HighsStatus.kError
    model.setOptionValue("mip_rel_gap", 1e-7)
    model.run()
    assert model.getModelStatus() == highspy.HighsModelStatus.kOptimal
    values = zip(model.getLp().col_names_, model.getSolution().col_value, strict=True)
    return model.getObjectiveValue(), dict(values)


@cache
def gurobi_environment():
    return gurobipy.Env(params={"OutputFlag": 0, "Threads": 1, "MIPGap": 1e-6, "TimeLimit": 50})


def gurobi(path):
    model = gurobipy.read(str(path), gurobi_environment())
    model.optimize()
    assert model.Status == gurobipy.GRB.OPTIMAL
    return model.ObjVal, {x.VarName: x.X for x in model.getVars()}
