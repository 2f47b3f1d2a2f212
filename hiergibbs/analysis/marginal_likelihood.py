"""The evidence p(y), with x, the precisions and any other parameters integrated out."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import numpy as np

from hiergibbs.errors import ConditioningError, UnsupportedModelError
from hiergibbs.hyperpriors import Precision
from hiergibbs.marginal import Marginal
from hiergibbs.marginal.importance import ImportanceSample
from hiergibbs.marginal.probing import ProbedCurves
from hiergibbs.marginal.quadrature import Quadrature, can_integrate
from hiergibbs.model import Model, checked_model
from hiergibbs.model.observations import data_sets
from hiergibbs.parallel import one_blas_thread
from hiergibbs.solvers.base import Capability
from hiergibbs.solvers.planner import Workload, plan_route, rank_routes
from hiergibbs.system import System
from hiergibbs.validation import Array, whole_number

PROBES, MOST_PROBES = 12, 1000

_SOLVES = 40  # for one probe, over the usual range of γ
_PATIENCE = 120.0  # estimated seconds that an exact answer is worth
_SLICES = 20  # values of a further parameter that a quadrature visits

# Changes a system, and gives what that added to its log constant.
Adapt = Callable[[System], tuple[System, float]]


@dataclass(frozen=True)
class Evidence:
    """A log marginal likelihood; ``float()`` of it is `log_evidence`.

    Attributes
    ----------
    log_evidence, standard_error
        The standard error is zero for quadrature.
    method : {"quadrature", "probing", "importance sampling"}
    flat_directions
        How many directions the prior leaves flat. Each is given unit density, which is arbitrary:
        unless this is zero, rank models with `compare` and not by subtraction.
    mixture_weights
        The posterior weights of each `Mixture`'s components, by the name of its precision.
    """

    log_evidence: float
    standard_error: float
    method: str
    flat_directions: int
    mixture_weights: dict[str, Array] = field(default_factory=dict, compare=False)
    # Independent estimates that average to the value; those of like models pair up.
    replicates: Array = field(default_factory=lambda: np.zeros(2), repr=False, compare=False)

    def __float__(self) -> float:
        return self.log_evidence


def evidence(
    model: Model, *, solver: str = "auto", probes: int = PROBES, seed: int | None = 0
) -> Evidence:
    """Return log p(y) = log ∫ p(y | x, λ) p(x | δ) p(λ) p(δ) dx dλ dδ.

    It is quadrature on the spectral and Cholesky routes, also over one further parameter. The
    embedded and iterative routes estimate the determinant from random probes, and models with more
    parameters or precisions use importance sampling; both report a standard error.

    Parameters
    ----------
    model
        With Gaussian noise and priors, and proper hyperpriors.
    solver
        As in `sample`; "auto" takes an exact route unless that is estimated to need over two
        minutes, and probing less.
    probes, seed
        For the estimates. The standard error falls as 1/√probes; there are at most 1000.

    Returns
    -------
    Evidence
        `log_evidence`, its `standard_error`, and the posterior `mixture_weights`.

    Examples
    --------
    >>> y = np.sin(np.arange(50) / 5) + np.random.default_rng(0).normal(0, 0.1, 50)
    >>> log_evidence = float(hg.evidence(hg.Model(None, y)))
    """
    with one_blas_thread():
        return evidence_of(integrate(checked_model(model), solver, probes, seed), model)


def integrate(
    model: Model, solver: str, probes: int, seed: int | None, adapt: Adapt = lambda s: (s, 0.0)
) -> Quadrature | ImportanceSample:
    """Return the posterior of the hyperparameters in a form that has an evidence."""
    if not model.system.is_gaussian:
        raise UnsupportedModelError(
            "the evidence needs Gaussian noise and priors: local scales and nonnegativity "
            "leave an integral over all of x, and on a grid a prior whose normalising constant "
            "is unknown. Compare such models by their predictions: with_groups, then arviz.loo"
        )
    for name, precision in model.system.hyperpriors.items():
        if not precision.is_proper:
            raise UnsupportedModelError(
                f"{name}_precision={precision!r} is improper, so the evidence would hold an "
                "arbitrary constant; use the bounded form Jeffreys(lower, upper)"
            )
    probes = whole_number(probes, "probes", minimum=2, maximum=MOST_PROBES)
    if quadrature := quadrature_of(model, solver, probes, seed, adapt):
        return quadrature
    adapted = model.with_change(lambda system: adapt(system)[0])
    return ImportanceSample(adapted, solver, np.random.default_rng(seed))


def quadrature_of(
    model: Model, solver: str, probes: int, seed: int | None, adapt: Adapt = lambda s: (s, 0.0)
) -> Quadrature | None:
    """Return the quadrature on exact curves, or on probed ones where those would take too long.

    None means that the hyperparameters have to be sampled.
    """
    if not can_integrate(model):
        return None
    try:
        adapted = model.with_change(lambda system: adapt(system)[0])
        route = probing_route(adapted, solver, probes)
        if route is None:
            return Quadrature(adapted, solver)
        if not model.operator_parameters:
            return ProbedQuadrature(model, route, probes, seed, adapt)
    except (ConditioningError, UnsupportedModelError):
        if not model.parameters:
            raise
    return None


def probing_route(model: Model, solver: str, probes: int) -> str | None:
    """Return the route to probe, or None for an exact one."""
    patience = _PATIENCE / (_SLICES if model.parameters else 1)
    workload = Workload(draws=0, sweeps=_SOLVES * (probes + 2), patience=patience)
    best = rank_routes(model.system, workload, solver)[0]
    return None if Capability.LOG_DETERMINANT in best.plan.capabilities else best.route


class ProbedQuadrature(Quadrature):
    """Its nodes hold `ProbedCurves` in place of solvers, all from the same probes."""

    def __init__(self, model: Model, route: str, probes: int, seed: int | None, adapt: Adapt):
        self._probed = cache(partial(_probed, route, probes, np.random.SeedSequence(seed), adapt))
        super().__init__(model, route)

    def fit(self, position: float, window: Any = None) -> tuple[Any, Marginal]:
        curves = self._probed(self.model, **self._values(position))
        return curves, curves.marginal(*self._precisions)


def _probed(
    route: str, probes: int, seed: Any, adapt: Adapt, model: Model, /, **values: float
) -> ProbedCurves:
    """Return curves whose system has the constant that goes with their g."""
    system, log_factor = adapt(model.system_at(values))
    curves = ProbedCurves(plan_route(route, system).build(), probes, np.random.default_rng(seed))
    (data,) = data_sets(model)
    contrasts = data.weighting.count - model.system.null_space.shape[1]
    constant = data.weighting.log_determinant() - contrasts * math.log(2 * math.pi)
    constant = (constant - curves.flat_log_determinant) / 2 + log_factor
    curves.system = replace(system, log_constant=lambda: constant)
    return curves


def evidence_of(integral: Quadrature | ImportanceSample, model: Model) -> Evidence:
    """Return the evidence of the model that was integrated."""
    flat, priors = int(model.system.null_space.shape[1]), model.system.hyperpriors
    if isinstance(integral, ImportanceSample):
        value, replicates = integral.log_evidence(priors)
        shares = {
            f"{name}_precision": np.exp(
                [np.log(w) + integral.log_mean(priors | {name: p}) - value for w, p in parts]
            )
            for name, prior in priors.items()
            if len(parts := prior.components) > 1
        }
        error = standard_error(replicates)
        return Evidence(value, error, "importance sampling", flat, shares, replicates)
    value, shares = integral.log_evidence, mixture_weights(integral)
    if not isinstance(integral, ProbedQuadrature):
        return Evidence(value, 0.0, "quadrature", flat, shares)
    integrals = sum(
        weight * marginal.weights.sum(axis=1) @ curves.probe_integrals(marginal.log_ratio)  # type: ignore[attr-defined]
        for _, weight, curves, marginal in integral.nodes
    )
    replicates = value - (np.asarray(integrals) - np.mean(integrals)) / 2
    return Evidence(value, standard_error(replicates), "probing", flat, shares, replicates)


def reweighted(
    integral: Quadrature | ImportanceSample, precisions: Mapping[str, Precision]
) -> float:
    """Return the log evidence under hyperpriors much like the model's own, by term."""
    if isinstance(integral, ImportanceSample):
        return integral.log_evidence(precisions)[0]
    changes, (noise, prior) = [], precisions.values()
    for _, weight, curves, own in integral.nodes:
        under = getattr(curves, "marginal", partial(Marginal, curves))
        try:
            changes.append(math.log(weight) + under(noise, prior).log_mass - own.log_mass)
        except ConditioningError:  # they reach where only another solver is accurate
            return integral.with_precisions(noise, prior).log_evidence
    return integral.log_evidence + float(np.logaddexp.reduce(changes))


def mixture_weights(quadrature: Quadrature) -> dict[str, Array]:
    """Return the posterior weights of the hyperpriors that are mixtures."""
    weights = quadrature.component_weights
    pairs = zip(quadrature.model.system.terms, (weights.sum(1), weights.sum(0)), strict=True)
    return {f"{term.name}_precision": shares for term, shares in pairs if len(shares) > 1}


def standard_error(replicates: Array) -> float:
    """Return the standard error of the mean of independent estimates."""
    return float(np.std(replicates, ddof=1) / math.sqrt(len(replicates)))
