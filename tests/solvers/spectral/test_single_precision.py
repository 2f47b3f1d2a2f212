import numpy as np

import hiergibbs as hg
from hiergibbs.solvers.spectral import dense


def test_wide_draws_in_single_precision_are_those_in_double(monkeypatch):
    rng = np.random.default_rng(0)
    A = rng.standard_normal((100, 400)) / 20
    y = A @ (1e4 + rng.standard_normal(400).cumsum()) + 0.1 * rng.standard_normal(100)
    solver = dense.dense_plan(hg.Model(A, y, hg.GMRF(400)).system).build()
    precisions = rng.uniform(80, 120, 250), rng.uniform(-2, -1.5, 250)
    single = solver.draw_many(*precisions, np.random.default_rng(1))
    monkeypatch.setattr(dense, "_SINGLE_CONDITION", 0)
    double = solver.draw_many(*precisions, np.random.default_rng(1))
    assert 0 < np.abs((single - double) @ A.T).max() < 1e-3 * (double @ A.T).std(axis=0).min()
    assert (np.abs(single - double) < 1e-4 * double.std(axis=0)).all()
