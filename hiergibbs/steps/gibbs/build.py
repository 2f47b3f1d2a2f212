"""The steps, the start and the run lengths that suit each kind of system."""

import math
from itertools import compress

from hiergibbs.errors import UnsupportedModelError
from hiergibbs.marginal.target import rank_for
from hiergibbs.model import Model
from hiergibbs.priors.wishart_line import has_windows
from hiergibbs.solvers.base import Capability, Solver
from hiergibbs.solvers.planner import Workload, estimated_sweep_seconds, plan_route
from hiergibbs.steps.base import Step
from hiergibbs.steps.gibbs import lines, nonnegative
from hiergibbs.steps.gibbs.conjugate import ConjugateSweep, DrawScales, SweepAtParameters, describe
from hiergibbs.steps.gibbs.noncentred import NonCentred
from hiergibbs.steps.gibbs.parameters import ParameterSweep, rank_rebuilding
from hiergibbs.steps.gibbs.start import Start
from hiergibbs.steps.gibbs.stretch import Stretch
from hiergibbs.steps.sampler import StepSampler

# Cheap sweeps of a non-Gaussian system are repeated within a draw, up to this time and count.
_DRAW_SECONDS = 0.02
_MOST_REPEATS = 10
_FEW_REPEATS = 4  # without local scales
_STEP_SECONDS = 1e-4  # the overhead of a step in Python
# Its warm-up takes about this long for each chain, within these counts of sweeps.
_TUNING_SECONDS = 10.0
_TUNING_SWEEPS = 100, 500
_LINE_REPEATS, _LINE_WARMUP = 8, 50
_EITHER_SWEEP = Workload(evaluations=20_000, sweeps=20_000)


def estimated_cost(model: Model, solver: str = "auto") -> float:
    """Return the seconds of one sweep, with nothing built; infinite if no sweep takes the model."""
    system = model.system
    if has_windows(system):
        return lines.estimated_cost(model)
    if not all(term.factor.has_gaussian_form for term in system.terms):
        return math.inf
    if system.link is not None:
        return math.inf
    if system.nonnegative is not None:
        return math.inf if model.parameters else nonnegative.estimated_cost(system)
    if not model.parameters:
        return estimated_sweep_seconds(system, solver)
    try:
        best = rank_rebuilding(model, solver)[0]
    except UnsupportedModelError:
        return math.inf
    if model.keeps_data_terms:  # several sweeps share each rebuild, which is of the prior alone
        return best.plan.sweep_seconds + best.step_seconds / _MOST_REPEATS
    return best.step_seconds


def gibbs_sampler(solver: Solver) -> StepSampler:
    """Return the Gibbs sampler of `solver.system`."""
    system = solver.system
    terms = describe(
        system, not system.is_gaussian and Capability.LOG_DETERMINANT in solver.capabilities
    )
    steps: list[Step]
    if system.nonnegative is None:
        steps = [sweep := ConjugateSweep(solver, terms)]
        is_pinned = any(not term.is_data for term in compress(system.terms, terms.is_unknown))
        if is_pinned and system.is_gaussian and Capability.LEVERAGES in solver.capabilities:
            steps.append(NonCentred(solver))
        seconds = solver.sweep_seconds * (2 if len(terms.moves) else 1)
        seconds += 0 if sweep.is_compiled else _STEP_SECONDS * (len(steps) + 1)
    else:
        steps = [motion := nonnegative.TruncatedGaussianHMC(system), DrawScales(solver, terms)]
        steps += [
            Stretch(system, k, motion.walls, terms.ceilings)
            for k, term in enumerate(system.terms)
            if not term.is_data and terms.is_unknown[k]
        ]
        seconds = nonnegative.estimated_cost(system) + _STEP_SECONDS * len(steps)
    repeats, warmup = 1, 50 if len(steps) > 1 else 250
    if not system.is_gaussian:
        repeats, warmup = _lengths(seconds, _MOST_REPEATS if terms.first[-1] else _FEW_REPEATS)
    start = Start.near_mode(solver)
    return StepSampler(
        system, steps, "gibbs", solver.name, warmup, repeats, solver=solver, disperse=start
    )


def parameter_sampler(model: Model, solver: str = "auto") -> StepSampler:
    """Return the Gibbs sampler of a model with unknown parameters."""
    if model.system.nonnegative is not None:
        raise UnsupportedModelError(
            f"the conjugate sweep infers {', '.join(model.parameters)} with x integrated out, "
            "which nonnegativity rules out"
        )
    if model.keeps_data_terms:
        best = rank_for(model, _EITHER_SWEEP, solver)[0]
        if Capability.LOG_DETERMINANT not in best.plan.capabilities:
            return smoothness_sampler(model, best.route)
    step = ParameterSweep(model, solver)
    # A margin is sized for the lengths that the posterior reaches.
    while (wider := model.covering(step.highest)) is not model:
        model, step = wider, ParameterSweep(wider, solver)
    repeats, warmup = _lengths(step.seconds, _FEW_REPEATS)
    name = step.mode[1].solver.name
    return StepSampler(model.system, [step], "gibbs", name, warmup, repeats, model)


def line_sampler(model: Model, solver: str = "auto") -> StepSampler:
    """Return the Gibbs sampler of a model with `Adaptive` on a line."""
    if solver not in ("auto", "cholesky"):
        raise UnsupportedModelError(f"solver={solver!r} cannot take Adaptive; 'cholesky' can")
    steps, repeats = [lines.LineSweep(model)], _LINE_REPEATS
    return StepSampler(model.system, steps, "gibbs", "cholesky", _LINE_WARMUP, repeats, model)


def smoothness_sampler(model: Model, route: str) -> StepSampler:
    """Return the sampler of a model that `keeps_data_terms`, on a route without determinants."""
    solver, system = plan_route(route, model.system).build(), model.system
    start = Start.near_mode(solver)
    steps = [SweepAtParameters(model, solver), NonCentred(solver, model)]
    seconds = solver.sweep_seconds + 30 * _STEP_SECONDS
    repeats, warmup = (1, 50) if system.is_gaussian else _lengths(seconds, _MOST_REPEATS)
    return StepSampler(system, steps, "gibbs", solver.name, warmup, repeats, model, disperse=start)


def _lengths(seconds: float, most_repeats: int) -> tuple[int, int]:
    """Return the sweeps in a draw, and the draws in the warm-up."""
    repeats = min(max(int(_DRAW_SECONDS / seconds), 1), most_repeats)
    tuning = min(max(int(_TUNING_SECONDS / seconds), _TUNING_SWEEPS[0]), _TUNING_SWEEPS[1])
    return repeats, math.ceil(tuning / repeats)
