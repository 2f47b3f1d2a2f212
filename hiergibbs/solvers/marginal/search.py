"""The outer integral: where in v = log γ the mass lies, be it a spike, two modes or a plateau."""

from collections.abc import Callable

import numpy as np

from hiergibbs.errors import ConditioningError, ImproperPosteriorError
from hiergibbs.solvers.base import SCAN_STEP
from hiergibbs.validation import Array

_SCAN_REACH = 40.0
_WIDENING = 16.0
_LARGEST_LOG_RATIO = 600.0
_NEGLIGIBLE = 1e-9  # the share of the mass below which an interval is dropped
_INTERVAL_ERROR = 2e-5  # of the total mass, for one Simpson interval
_UNREACHED = 1e-4  # the share of the mass that may lie where the solver cannot be relied on


def find_breaks(
    log_mass: Callable[[Array], Array], centre: float, support: tuple[float, float], costly: bool
) -> tuple[Array, np.ndarray]:
    """Return points in v, and which of the intervals between them Simpson's rule should cover."""
    points, levels = _scan(log_mass, centre, support, costly)
    points, levels, cut_ends = _reliable_run(points, levels)
    for _ in range(60):
        share, pieces = _judge(points, levels)
        if (pieces == 1).all():
            break
        interval = np.repeat(np.arange(len(pieces)), pieces - 1)
        step = np.arange(len(interval)) - np.searchsorted(interval, interval) + 1
        added = points[interval] + np.diff(points)[interval] * step / pieces[interval]
        points, levels = _merged(points, levels, added, log_mass(added))
        if np.isnan(levels).any():
            raise out_of_reach(points[np.isnan(levels)][0])
    else:
        raise out_of_reach(points[levels.argmax()])
    log_total = levels.max() + np.log(np.trapezoid(np.exp(levels - levels.max()), points))
    for point, bound in cut_ends:
        if bound > log_total + np.log(_UNREACHED):
            raise out_of_reach(point)
    return points, share > _NEGLIGIBLE


def out_of_reach(log_ratio: float) -> ConditioningError:
    """Return the error for mass at a ratio where rounding has the upper hand."""
    return ConditioningError(
        f"the posterior reaches δ/λ = {np.exp(log_ratio):.1e}, where H + (δ/λ)·L is too "
        "ill-conditioned for double precision; if the data are free of noise, fix the noise "
        "precision or bound its hyperprior, and otherwise use fewer unknowns or a lower order"
    )


def _merged(points: Array, levels: Array, added: Array, added_levels: Array) -> tuple[Array, Array]:
    points, first = np.unique(np.concatenate([points, added]), return_index=True)
    return points, np.concatenate([levels, added_levels])[first]


def _scan(
    log_mass: Callable[[Array], Array], centre: float, support: tuple[float, float], costly: bool
) -> tuple[Array, Array]:
    """Step across the range where data and prior compete, and on while an end rises or is heavy."""

    def lattice(low: float, high: float, step: float = SCAN_STEP) -> Array:
        steps = np.arange(np.floor(low / step), np.ceil(high / step) + 1)
        return np.unique(np.clip(steps * step, *support))

    centre = float(np.clip(centre, *support))
    far_step = 4 * SCAN_STEP if costly else SCAN_STEP
    points = lattice(centre - _SCAN_REACH, centre + _SCAN_REACH, far_step)
    if costly:
        points = np.union1d(points, lattice(centre - 20, centre + 20, 2 * SCAN_STEP))
    if np.isfinite(support).all():
        points = np.union1d(points, [np.mean(support)])
    levels = log_mass(points)
    for end, inner, limit in ((0, 1, support[0]), (-1, -2, support[1])):
        while points[end] != limit and not np.isnan(levels[end]):
            light = levels[end] < np.nanmax(levels) + np.log(_NEGLIGIBLE) - 5
            if light and not levels[end] > levels[inner]:
                break
            if abs(points[end]) > _LARGEST_LOG_RATIO:
                raise ImproperPosteriorError(
                    f"the posterior still has mass at δ/λ = {np.exp(points[end]):.0e}: a "
                    "hyperprior's tail is too heavy for these data; bound it"
                )
            reach = points[end] + (_WIDENING if end else -_WIDENING)
            added = lattice(min(points[end], reach), max(points[end], reach), far_step)
            points, levels = _merged(points, levels, added, log_mass(added))
    if costly and np.isfinite(levels).any():
        # Fill the scan in beside every peak, and wherever there is mass.
        level = np.pad(np.nan_to_num(levels, nan=-np.inf), 1, constant_values=-np.inf)
        peaks = (level[1:-1] > level[:-2]) & (level[1:-1] > level[2:])
        notable = peaks | (levels > np.nanmax(levels) + np.log(_NEGLIGIBLE) - 5)
        gaps = np.flatnonzero(notable[:-1] | notable[1:])
        added = np.concatenate([lattice(points[gap], points[gap + 1]) for gap in gaps])
        points, levels = _merged(points, levels, added, log_mass(added))
    return points, levels


def _reliable_run(points: Array, levels: Array) -> tuple[Array, Array, list[tuple[float, float]]]:
    """Keep the stretch around the peak without NaN; bound the log mass beyond each cut end."""
    if not np.isfinite(levels).any():
        raise out_of_reach(points[len(points) // 2])
    peak = np.nanargmax(levels)
    gaps = np.flatnonzero(np.isnan(levels))
    start = gaps[gaps < peak].max(initial=-1) + 1
    stop = gaps[gaps > peak].min(initial=len(points))
    if stop - start < 2:
        raise out_of_reach(points[peak])
    cut_ends = []
    for end, inner, beyond in (
        (start, start + 1, levels[:start]),
        (stop - 1, stop - 2, levels[stop:]),
    ):
        if len(beyond) and np.isfinite(levels[end]):
            slope = max(levels[end] - levels[inner], 0) / abs(points[end] - points[inner])
            bound = np.nanmax([levels[end] + slope * _SCAN_REACH, *beyond])
            cut_ends.append((points[end], bound + np.log(SCAN_STEP)))
    return points[start:stop], levels[start:stop], cut_ends


def _judge(points: Array, levels: Array) -> tuple[Array, np.ndarray]:
    """Return each interval's largest plausible share of the mass, and into how many to cut it."""
    level = np.maximum(levels - levels.max(), -1e30)
    width, rise = np.diff(points), np.diff(level)
    slope = rise / width
    curvature = np.abs(np.diff(slope)) / (width[1:] + width[:-1]) * 2
    bend = np.maximum(np.r_[curvature, 0], np.r_[0, curvature]) * width**2 / 8
    if len(width) == 1:
        bend += 1

    # A higher peak can hide only beside a local maximum, under both neighbouring secants.
    from_left = level[:-1] + np.maximum(np.r_[np.inf, slope[:-1]], 0) * width
    from_right = level[1:] - np.minimum(np.r_[slope[1:], -np.inf], 0) * width
    ends = np.maximum(level[:-1], level[1:])
    highest = np.clip(np.minimum(from_left, from_right), ends, np.maximum(ends + 4 * bend, ends))
    total = np.trapezoid(np.exp(level), points)
    share = np.minimum(np.exp(np.minimum(highest, 50)) * width / total, 1)

    roughness = np.minimum(bend, 1e3) ** 2 + np.minimum(np.abs(rise), 1e3) ** 4 / 2880
    error = share * np.minimum(roughness, 10)
    # Simpson's error over the interval falls as the fourth power of the number of pieces.
    pieces = np.clip(np.ceil((share * roughness / _INTERVAL_ERROR) ** 0.22), 2, 8)
    return share, np.where(error > _INTERVAL_ERROR, pieces, 1).astype(int)
