"""What comparing hyperpriors and calibrating cost, against a single choice and a single fit.

python -m benchmarks.hyperpriors
"""

import numpy as np

import hiergibbs as hg
from benchmarks.harness import markdown_table, timed, use_one_core
from benchmarks.problems import PROBLEMS

REPLICATES = 1000


def twenty_choices(model: hg.Model) -> dict[str, dict]:
    """Five families at four scales each, on both precisions."""
    families = {
        "HalfCauchy": hg.HalfCauchy,
        "HalfNormal": hg.HalfNormal,
        "PC": hg.PC,
        "Gamma": lambda scale: hg.Gamma(1, 1e-3 * scale**2),
        "LogNormal": lambda scale: hg.LogNormal(-2 * np.log(scale), 4),
    }
    return {
        f"{name}({factor}s)": {
            f"{term}_precision": family(factor * scale) for term, scale in model.scales.items()
        }
        for name, family in families.items()
        for factor in (1, 0.3, 3, 10)
    }


def comparison_row(name: str, repeats: int) -> dict:
    problem = PROBLEMS[name](0)
    twenty = twenty_choices(problem.model())
    one = dict([next(iter(twenty.items()))])
    hg.compare_hyperpriors(problem.model(), one)
    _, single = timed(lambda: hg.compare_hyperpriors(problem.model(), one), repeats)
    _, many = timed(lambda: hg.compare_hyperpriors(problem.model(), twenty), repeats)
    return row(f"20 hyperpriors on `{name}`", many, "one hyperprior", single, 2)


def calibration_row() -> dict:
    problem = PROBLEMS["line128"](0)

    def fit() -> None:
        hg.sample(problem.model(), 1000, seed=0, cores=1)

    fit()
    hg.calibrate(problem.model(), replicates=10, seed=0)
    _, single = timed(fit, 21)
    _, many = timed(lambda: hg.calibrate(problem.model(), replicates=REPLICATES, seed=0), 3)
    return row(f"{REPLICATES} replicates of `line128`", many, "one fit, 4 × 1000", single, 100)


def row(job: str, seconds: float, unit: str, unit_seconds: float, goal: int) -> dict:
    return {
        "Job": job,
        "Seconds": seconds,
        "Against": unit,
        "Its seconds": unit_seconds,
        "Ratio": seconds / unit_seconds,
        "Goal, at most": goal,
    }


if __name__ == "__main__":
    use_one_core()
    rows = [comparison_row("line20k", 5), comparison_row("masked128", 3), calibration_row()]
    print(markdown_table(rows))
