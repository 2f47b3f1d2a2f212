"""Finding the modes of the posterior: scans along each axis, then Newton's method."""

import math
from collections.abc import Callable, Collection, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from hiergibbs.errors import ConditioningError, UnsupportedModelError
from hiergibbs.marginal.coordinates import Coordinates
from hiergibbs.marginal.start import Maximum, local_maxima, scan_precisions
from hiergibbs.marginal.tables import PRIOR_SCAN
from hiergibbs.marginal.target import Target
from hiergibbs.solvers.base import LocalWeights, Solver
from hiergibbs.validation import Array

_COARSE_SCAN = np.r_[0.002, PRIOR_SCAN[8:-8], 0.998]
_GENTLE_SCAN = np.array([0.5, 0.25, 0.75])
_MOST_MODES = 6
_HOPELESS = 12.0  # log units of mass below the best mode
_LOOSE = 0.3  # a log precision with a wider peak than this may run on into a plateau
_PLATEAU_STRIDES = (2.5, 4.0)
_NEWTON_STEPS = 40
_LONGEST_AXIS = 3.0


class Mode(NamedTuple):
    """A peak, and a matrix whose columns are steps of one standard deviation from it."""

    centre: Array
    frame: Array
    log_density: float

    @property
    def log_mass(self) -> float:
        return self.log_density + float(np.linalg.slogdet(self.frame)[1])


def find_modes(target: Target) -> list[Mode]:
    """Return the modes and plateaus that hold mass, the heaviest mode first."""
    coordinates, modes = target.coordinates, list[Mode]()
    starts = scan_parameters(coordinates, target.solver_at, gentle=target.model.penalty_parameters)
    for start in starts[: 2 * _MOST_MODES]:
        mode = climb(lambda point: target(point).log_density, start.point, known=modes)
        modes += [] if mode is None else [mode]
    if not modes:
        raise ConditioningError("the posterior is zero wherever it was scanned")
    modes = sorted(modes, key=lambda mode: -mode.log_mass)[:_MOST_MODES]
    for k in range(coordinates.parameter_count, len(coordinates)):
        modes += _plateau(target, modes[0], k)
    return [mode for mode in modes if mode.log_mass > modes[0].log_mass - _HOPELESS]


def scan_parameters(
    coordinates: Coordinates,
    solver_at: Callable[[Array], Solver],
    local_weights: LocalWeights | None = None,
    *,
    coarse: bool = False,
    gentle: Collection[str] = (),
) -> list[Maximum]:
    """Scan each parameter over its prior's quantiles; return the peaks, the highest first.

    The `gentle` ones have a single peak, which a climb will find from any of a few values.
    """
    count, failures = coordinates.parameter_count, list[ValueError]()
    probabilities = np.r_[0.5, _COARSE_SCAN if coarse else PRIOR_SCAN]
    grids = [
        axis.free(axis.parameter.quantiles(_GENTLE_SCAN if name in gentle else probabilities))
        for name, axis in zip(coordinates.names, coordinates.axes, strict=False)
    ]

    def peaks_at(point: Array, near: Array | None = None) -> list[Maximum]:
        try:
            solver = solver_at(point)
            peaks = scan_precisions(solver, near, local_weights)
        except UnsupportedModelError:
            raise
        except ValueError as error:
            failures.append(error)
            return [Maximum(point, -math.inf)]
        shift = float(coordinates.log_prior(point[:count])) + solver.system.log_constant()
        return [Maximum(coordinates.with_precisions(point, u), value + shift) for u, value in peaks]

    best, *others = peaks_at(np.array([grid[0] for grid in grids]))
    rivals = {}
    # With several parameters, the first pass scans each against others that are still far off.
    for k in list(range(count)) * min(count, 2):
        near = coordinates.log_precisions(best.point) if best.log_density > -math.inf else None
        points = np.where(np.arange(count) == k, np.unique(grids[k])[:, None], best.point[:count])
        best, *rivals[k] = local_maxima([peaks_at(point, near)[0] for point in points]) or [best]
    if not math.isfinite(best.log_density):
        raise failures[0]
    others = peaks_at(best.point) if count and not coarse else others
    peaks = [best, *others, *(peak for line in rivals.values() for peak in line[:_MOST_MODES])]
    return sorted(peaks, key=lambda peak: -peak.log_density)


def _plateau(target: Target, mode: Mode, k: int) -> list[Mode]:
    """Follow the ridge along which one precision grows until its term has no effect."""
    others = np.arange(len(mode.centre)) != k
    if np.linalg.norm(mode.frame[k]) < _LOOSE or not others.any():
        return []
    point, stations = mode.centre.copy(), []

    def across(free: Array) -> float:
        trial = point.copy()
        trial[others] = free
        return target(trial).log_density

    for stride in _PLATEAU_STRIDES:
        point[k] += stride
        found = climb(across, point[others])
        if found is None:
            break
        point[others], frame = found.centre, np.diag(np.where(others, 0, 0.6 * stride))
        frame[np.ix_(others, others)] = found.frame
        stations.append(Mode(point.copy(), frame, found.log_density))
        if stations[-1].log_mass < mode.log_mass - _HOPELESS / 2:
            break
    return stations


def climb(
    log_density: Callable[[Array], float], point: Array, known: Sequence[Mode] = ()
) -> Mode | None:
    """Climb by Newton steps, taking differences over about one standard deviation.

    Return None on reaching a `known` mode, or on falling hopelessly short of them.
    """
    frame, height = 0.05 * np.eye(len(point)), log_density(point)
    if not math.isfinite(height):
        return None
    for _ in range(_NEWTON_STEPS):
        if any(np.linalg.norm(np.linalg.solve(m.frame, point - m.centre)) < 2 for m in known):
            return None
        slope, bend = _differences(log_density, point, frame, height)
        if not np.isfinite(bend).all():
            frame = frame / 3
            continue
        curvatures, rotation = np.linalg.eigh(bend)
        curvatures = np.maximum(np.abs(curvatures), 1 / 16)
        step = rotation.T @ slope / np.sqrt(curvatures)
        turned = frame @ rotation / np.sqrt(curvatures)
        left, lengths, right = np.linalg.svd(turned)
        turned = left * np.minimum(lengths, _LONGEST_AXIS) @ right
        change = np.linalg.svd(np.linalg.solve(frame, turned), compute_uv=False)
        frame, move, gain = turned, turned @ step, 0.0
        move /= max(1.0, float(np.linalg.norm(move)) / _LONGEST_AXIS)
        for share in (1.0, 0.3, 0.1, 0.03):
            if (trial := log_density(point + share * move)) > height:
                point, height, gain = point + share * move, trial, trial - height
                break
        if gain < 0.05 and np.abs(np.log(change)).max() < 0.4:
            break
        if (
            known
            and height + 10 * max(gain, float(step @ step))
            < max(m.log_density for m in known) - 3 * _HOPELESS
        ):
            return None
    return Mode(point, frame, height)


def _differences(
    log_density: Callable[[Array], float], point: Array, frame: Array, height: float
) -> tuple[Array, Array]:
    """Return the gradient and minus the Hessian, in the coordinates of the frame."""
    ahead, behind = (np.array([log_density(point + s * axis) for axis in frame.T]) for s in (1, -1))
    with np.errstate(invalid="ignore"):
        slope, bend = (ahead - behind) / 2, np.diag(2 * height - ahead - behind)
        for i, j in combinations(range(len(point)), 2):
            both = frame[:, i] + frame[:, j]
            total = 2 * height - log_density(point + both) - log_density(point - both)
            bend[i, j] = bend[j, i] = (total - bend[i, i] - bend[j, j]) / 2
    return slope, bend
