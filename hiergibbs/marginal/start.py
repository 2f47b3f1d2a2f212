"""The modes of the precisions, by scans along one of them at a time.

The posterior can have a far mode, such as one that calls all signal noise, which a local search or
a chain from the centre of the hyperpriors would not leave.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from hiergibbs.errors import ConditioningError
from hiergibbs.hyperpriors.base import Hyperprior
from hiergibbs.marginal.density import Fit, energy_at, fit_at, inner_bounds
from hiergibbs.solvers.base import SCAN_STEP, Capability, LocalWeights, Solver
from hiergibbs.validation import Array

_REACH, _STRIDE = 30.0, 3.0
_NARROWING = (1.5, 0.6, 0.25)
_LOG_SCALES = np.arange(-40.0, 40.0, 0.25)
_LEAST_DEPTH = 3  # costly steps towards the data, taken even while the density falls
_HOPELESS = 20.0  # a fall in log density


class Maximum(NamedTuple):
    """A point and its log posterior density, up to a constant."""

    point: Array
    log_density: float


class _Station(NamedTuple):
    point: Array  # the log precisions
    log_density: float
    fit: Fit | None = None
    excess: Array | None = None  # each term's rank less its leverage


Scored = TypeVar("Scored", Maximum, _Station)


def likely_precisions(
    solver: Solver, local_weights: LocalWeights | None = None, ceilings: Array | None = None
) -> tuple[Array, float]:
    """Return precisions near the highest mode, and their log density less `log_constant`.

    `ceilings` bound each precision over the first. Without log-determinants, the log densities of
    different systems cannot be compared. An embedded solver is also tuned for these precisions.
    """
    best = scan_precisions(solver, None, local_weights, ceilings)[0]
    return np.exp(best.point), best.log_density


def scan_precisions(
    solver: Solver,
    near: Array | None = None,
    local_weights: LocalWeights | None = None,
    ceilings: Array | None = None,
) -> list[Maximum]:
    """Return the peaks in the log precisions, the highest first; or only that `near` a point."""
    if Capability.IMPUTATION in solver.capabilities:
        from hiergibbs.marginal.imputed import tune  # it loads that route's kernels

        return [Maximum(*tune(solver))]
    scan = _Scan(solver, local_weights, ceilings)
    best, rivals = scan.visit(scan.balanced() if near is None else near, None), {}
    # With several terms, the first pass scans each against others that are still far off.
    for k, direction in list(enumerate(scan.directions)) * min(len(scan.directions), 2):
        if near is None:
            line = [*scan.ray(best, -direction)[::-1], best, *scan.ray(best, direction)]
            best, *rivals[k] = local_maxima(line) or [best]
        for stride in _NARROWING[: 3 if near is None else 2]:
            best = scan.ascend(best, stride * direction)
    if not math.isfinite(best.log_density):
        raise scan.failure or ConditioningError(
            "at every precision allowed, rounding loses the data or the prior in their sum; "
            "bring the prior precision nearer to that of the data, or leave it unknown"
        )
    return [Maximum(*peak[:2]) for peak in (best, *(p for line in rivals.values() for p in line))]


def local_maxima(line: Sequence[Scored]) -> list[Scored]:
    """Return the local maxima of a scan, the highest first."""
    logs = np.array([-np.inf, *(entry.log_density for entry in line), -np.inf])
    places = np.flatnonzero((logs[1:-1] > logs[:-2]) & (logs[1:-1] >= logs[2:]))
    return sorted((line[place] for place in places.tolist()), key=lambda peak: -peak.log_density)


class _Scan:
    def __init__(self, solver: Solver, local: LocalWeights | None, ceilings: Array | None) -> None:
        self._solver, self._local, system = solver, local, solver.system
        self.failure: ConditioningError | None = None
        self._is_exact = Capability.LOG_DETERMINANT in solver.capabilities
        self._log_ceilings = np.inf if ceilings is None else np.log(ceilings)
        self._is_prior = np.array([not term.is_data for term in system.terms])
        self._unknown = unknown = np.array([t.name in system.hyperpriors for t in system.terms])
        self._bounds = inner_bounds(system)
        priors = unknown & self._is_prior
        self._towards_prior = 1.0 * priors if priors.any() else -1.0 * unknown
        self.directions = [self._towards_prior] if unknown.any() else []
        if self._is_exact and unknown.sum() > 1 and self._is_prior.tolist() != [False, True]:
            self.directions = list(np.eye(len(unknown))[unknown])

    def balanced(self) -> Array:
        """Return log precisions at which the data and the prior weigh about the same."""
        system = self._solver.system
        precisions = (term.precision for term in system.terms)
        logs = np.array(
            [p.log_centre if isinstance(p, Hyperprior) else np.log(p) for p in precisions]
        )
        if (
            self._is_prior.any()
            and self._towards_prior[[0, first := self._is_prior.argmax()]].any()
        ):
            logs += (system.log_ratio_centre - logs[first] + logs[0]) * self._towards_prior
        # The tolerance of an iterative solve is in standard deviations, so the scale matters.
        if self._unknown.all() and (
            total := energy_at(system, np.zeros(system.size), np.exp(logs))
        ):
            logs += math.log(system.terms[0].rank / total)
        return logs

    def ray(self, start: _Station, direction: Array) -> list[_Station]:
        """Walk out to the reach; by iterations, only while the rising cost may be repaid."""
        stride, line = _STRIDE if self._is_exact else SCAN_STEP, [start]
        is_costly = not self._is_exact and direction @ self._towards_prior < 0
        for step in range(1, int(_REACH / stride) + 1):
            last = line[-1]
            line.append(new := self.visit(last.point + stride * direction, last))
            if new.fit is None and (is_costly or last.fit):
                break
            highest = max(station.log_density for station in line)
            fallen = new.log_density < min(highest - _HOPELESS, last.log_density)
            is_flat = abs(new.log_density - last.log_density) < 1e-3
            if is_costly and step >= _LEAST_DEPTH and (fallen or is_flat):
                break
        return line[1:]

    def ascend(self, best: _Station, step: Array) -> _Station:
        """Take this step, or its opposite, for as long as the density rises."""
        start = best
        for move in (step, -step):
            while (
                trial := self.visit(best.point + move, best)
            ).log_density > best.log_density + 0.01:
                best = trial
            if best is not start:
                break
        return best

    def visit(self, logs: Array, last: _Station | None) -> _Station:
        """Return the best multiple of the nearest precisions that are allowed."""
        logs = np.clip(logs, *self._bounds)
        logs = np.clip(np.minimum(logs, logs[0] + self._log_ceilings - 0.1), *self._bounds)
        if (logs > logs[0] + self._log_ceilings).any():
            return _Station(logs, -math.inf)
        try:
            with np.errstate(all="ignore"):
                fit, excess = self._fit(logs, last)
        except ConditioningError as error:
            self.failure = self.failure or error
            return _Station(logs, -math.inf)
        scales = np.zeros(1)
        if self._unknown.all() and fit.energy > 0:
            scales = np.append(_LOG_SCALES, math.log(max(fit.freedom, 1) / fit.energy))
            scales = scales.clip((self._bounds[0] - logs).max(), (self._bounds[1] - logs).min())
        densities = fit.log_likelihood(scales)
        for term, log in zip(self._solver.system.terms, logs, strict=True):
            if isinstance(term.precision, Hyperprior):
                densities += term.precision.log_density(log + scales)
        densities[np.isnan(densities)] = -np.inf
        scale = scales[densities.argmax()]
        return _Station(logs + scale, float(densities.max()), fit.scaled(scale), excess)

    def _fit(self, logs: Array, last: _Station | None) -> tuple[Fit, Array | None]:
        """Without log det Q, integrate its slopes, the leverages, from the last station."""
        if self._is_exact:
            return fit_at(self._solver, logs, self._local)[0], None
        system = self._solver.system
        conditional = self._solver.conditional(np.exp(logs), self._local)
        leverages = conditional.leverages(np.random.default_rng(0))  # type: ignore[attr-defined]
        excess = np.maximum([term.rank for term in system.terms] - leverages, 0)
        log_volume = 0.0
        if last and last.fit and last.excess is not None:
            # Simpson's rule, for slopes that change about exponentially.
            mean = (excess + 4 * np.sqrt(excess * last.excess) + last.excess) / 6
            log_volume = last.fit.log_volume + (logs - last.point) @ mean / 2
        energy = energy_at(system, conditional.mean(), np.exp(logs), self._local)
        return Fit.of(system, logs, energy, 0.0)._replace(log_volume=log_volume), excess
