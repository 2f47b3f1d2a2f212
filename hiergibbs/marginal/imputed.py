"""The marginal on the embedded route, which has a determinant for complete data only.

Any fill gives an upper bound on the data's f for every γ at once, and the mean fill at γ touches
f there. So each solve scans the whole range of γ, and the next solve goes where that scan points.
g is that of complete data with the frame's mean weight, over the part of the domain in view. That
errs towards a smooth start, from which solves are easy; only the start relies on it.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import fft

from hiergibbs.errors import ConditioningError
from hiergibbs.marginal.coordinates import Coordinates
from hiergibbs.marginal.density import fit_on_curves
from hiergibbs.marginal.posterior import Marginal
from hiergibbs.marginal.target import Evaluation, evaluate
from hiergibbs.solvers.base import Solver
from hiergibbs.solvers.embedded import EmbeddedSolver
from hiergibbs.solvers.embedded.imputation import Completion
from hiergibbs.solvers.spectral.curves import Curves
from hiergibbs.system import System
from hiergibbs.validation import Array

_MOST_SOLVES = 16
_CLOSE = 0.05  # in log γ
_LONGEST_STRIDE = 3.0
_SECOND_LOOK = 5.0  # a fill that is too smooth can hide a mode at a lower log γ
_DRAWS = 512


@dataclass(frozen=True)
class CurvesOnly:
    """A `CurveSource` made of a function."""

    system: System
    curves: Callable[[Array], tuple[Array, Array]]
    has_cheap_curves: bool = True
    sweep_seconds: float = 0.0


def _survey(system: System, curves: Callable[[Array], tuple[Array, Array]]) -> tuple[float, Array]:
    """Return the log mass under this f and g, and repeatable draws of log λ and log δ."""
    marginal = Marginal(CurvesOnly(system, curves))
    return marginal.log_mass, marginal.draw(np.random.default_rng(0), _DRAWS).cumsum(axis=0)


class _Guess(NamedTuple):
    """Typical precisions of one mode, and about the mean fill there."""

    log_mass: float
    log_noise_precision: float
    log_ratio: float
    completion: Completion
    spread: float  # of log γ


def tune(solver: Solver) -> tuple[Array, float]:
    """Make the solves quickest near the highest mode; return its log precisions and rough log mass.

    It climbs from where data and prior balance, and again from below the peak found.
    """
    assert isinstance(solver, EmbeddedSolver)
    system, best = solver.system, _judge(solver, solver.imputer.start)
    here = system.log_ratio_centre if system.hyperpriors else best.log_ratio
    best = _climb(solver, best, here)
    if system.hyperpriors:
        with suppress(ConditioningError):
            lower = _climb(solver, best, best.log_ratio - _SECOND_LOOK, known=best)
            if lower.log_mass > best.log_mass and lower.log_ratio < best.log_ratio - 1:
                best = lower
    solver.imputer = solver.imputer.anchored(best.log_ratio, best.completion)
    # The scan scales the complete data's determinant by the share seen, so the constant follows.
    log_mass = best.log_mass + solver.structure.seen * solver.log_constant - system.log_constant()
    return best.log_noise_precision + np.array([0, best.log_ratio]), log_mass


def _climb(
    solver: EmbeddedSolver, guess: _Guess, here: float, known: _Guess | None = None
) -> _Guess:
    """Follow the scans to their fixed point, or until they lead back to a `known` one."""
    previous = None
    for _ in range(_MOST_SOLVES):
        log_noise = guess.log_noise_precision
        guess = _judge(solver, solver.imputer.roughly(np.exp(log_noise), here, guess.completion))
        step, noise_step = guess.log_ratio - here, guess.log_noise_precision - log_noise
        if abs(step) < max(_CLOSE, guess.spread / 4) and abs(noise_step) < 1:
            break
        if known is not None and guess.log_ratio > known.log_ratio - 1:
            return known
        # Where much is missing the steps shrink slowly, and the secant gets there sooner.
        stride = step
        if previous is not None and here != previous[0] and abs(step) < _LONGEST_STRIDE:
            shrinkage = np.clip((previous[1] - step) / (here - previous[0]), 0.1, 1)
            stride = np.clip(step / shrinkage, -_LONGEST_STRIDE, _LONGEST_STRIDE)
        here, previous = here + stride, (here, step)
    return guess


def _judge(solver: EmbeddedSolver, completion: Completion) -> _Guess:
    """Return the peak that one fill points to."""
    data, prior = solver.system.terms
    complete, embedding = (
        solver.curves_of(solver.imputer.projection(completion)),
        solver.imputer.embedding,
    )
    shift = np.log(len(data.weights) / (embedding.information * np.prod(embedding.shape)))

    def curves(log_ratio: Array) -> tuple[Array, Array]:
        fitted = complete(log_ratio + shift)[1] - prior.rank * (log_ratio + shift)
        return complete(log_ratio)[0], prior.rank * log_ratio + solver.structure.seen * fitted

    log_mass, (log_noise, log_prior) = _survey(solver.system, curves)
    log_ratio = log_prior - log_noise
    middle = np.argsort(log_ratio)[_DRAWS // 2]
    return _Guess(log_mass, log_noise[middle], log_ratio[middle], completion, log_ratio.std())


@dataclass(eq=False)
class CompleteData:
    """The posterior of the parameters and precisions given one fill, with x integrated out."""

    coordinates: Coordinates
    solver_at: Callable[[Array], EmbeddedSolver]
    source: EmbeddedSolver  # where the fill was drawn
    completion: Completion

    def __post_init__(self) -> None:
        system, imputer = self.source.system, self.source.imputer
        data = replace(system.terms[0], rank=system.size + imputer.embedding.noisy_count)
        self._system = replace(system, terms=(data, system.terms[1]))
        self._projection = imputer.projection(self.completion)
        self._curves: dict[Solver, Curves] = {}

    def __call__(self, point: Array, solver: EmbeddedSolver | None = None) -> Evaluation:
        """Evaluate at a point, with the solver at its parameters if that is at hand."""

        def log_likelihood(found: Evaluation) -> float:
            found.solver = own = solver or self.solver_at(point)
            return self._log_likelihood(own, point[:, None])[0] + own.log_constant

        return evaluate(self.coordinates, point, log_likelihood)

    def along_precisions(self, solver: EmbeddedSolver, points: Array) -> Array:
        """Return the log density, up to a constant, at rows with the solver's parameters."""
        with np.errstate(all="ignore"):
            logs = self._log_likelihood(solver, points.T) + self.coordinates.log_prior(points.T)
        return np.where(np.isfinite(logs), logs, -np.inf)

    def draw_precisions(self) -> Array:
        """Return repeatable draws of log λ and log δ, a row each, at the source's parameters."""
        return _survey(self._system, self._curves_at(self.source))[1]

    def _log_likelihood(self, solver: EmbeddedSolver, columns: Array) -> Array:
        log_noise, log_prior = self.coordinates.log_precisions(columns)
        log_ratio = log_prior - log_noise
        fit = fit_on_curves(self._system, log_ratio, *self._curves_at(solver)(log_ratio))
        return fit.log_likelihood(log_noise)

    def _curves_at(self, solver: EmbeddedSolver) -> Curves:
        if solver not in self._curves:
            projection, imputer = self._projection, self.source.imputer
            # The parameters change the targets by blurring a prior mean, and else only by rounding.
            old, new = self._system.terms[0].target, solver.system.terms[0].target
            if solver is not self.source and np.abs(new - old).max() > 1e-9 * np.abs(old).max():
                embedding, change = imputer.embedding, np.zeros(imputer.embedding.shape)
                frame = change[embedding.frame]
                frame[...] = embedding.scale * (new - old).reshape(frame.shape)
                spectrum = self.completion.spectrum + fft.rfftn(change, norm="ortho")
                projection = imputer.projection(self.completion._replace(spectrum=spectrum))
            self._curves[solver] = solver.curves_of(projection)
        return self._curves[solver]
