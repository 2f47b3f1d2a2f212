"""The variances of x on the embedded route, from a few solves.

A point's variance depends on the weights of the data around it, and hardly on where it lies. One
solve gives the exact variances of many points that lie far apart (Tang and Saad 2012). A Gaussian
process in the points' `surroundings` chooses them, and carries the errors of a first guess from
them to all others (Sacks, Welch, Mitchell and Wynn 1989).
"""

import math

import numpy as np
from scipy import fft, linalg

from hiergibbs.operators.transforms import synthesise
from hiergibbs.solvers.embedded.solver import EmbeddedSolver
from hiergibbs.solvers.embedded.surroundings import mean_over_modes, surroundings
from hiergibbs.validation import Array

_CANDIDATES, _MOST_PROBES, _PROBES_PER_SOLVE = 3000, 400, 32
_MOST_SOLVES, _SOLVED_POINTS = 24, 2**21  # a small problem may take more, up to these points in all
_NUGGET = 3e-3  # probes disturb each other a little
_SCALES, _NUGGETS = (1.0, 0.5, 0.25), (1e-3, 1e-2, 0.1, 1.0)
_LEAST_SHARE = 0.03  # of the process's largest variance, for a probe to be worth its place
_TOLERANCE, _CHECKED = 0.05, 16  # in log variance, for this many probes in a row
_SOLVE_ERROR = 0.15
_CHUNK = 1024


def frame_variances(solver: EmbeddedSolver, log_ratio: float) -> tuple[Array, float]:
    """Return the variances of x in the frame at λ = 1, and the typical relative error of an sd.

    That error is at the probes, which are the least ordinary points.
    """
    structure, rng = solver.structure, np.random.default_rng(0)
    weights = solver.system.terms[0].weights.reshape(structure.frame_shape)
    around = surroundings(solver.modes, math.exp(log_ratio), weights, structure.frame)
    points, shape = _distinct(around.features, rng), np.array(structure.shape)
    places = np.transpose(np.unravel_index(points, structure.frame_shape))
    guess, reaches = around.guess[points], around.reaches[around.rung[points]]
    process, probe = _Process(_rows(around.features, points)), _Probe(solver, log_ratio)

    errors: list[float] = []
    for _ in range(max(_MOST_SOLVES, _SOLVED_POINTS // shape.prod())):
        new: list[int] = []
        is_apart = np.ones(len(points), bool)
        while len(new) < _PROBES_PER_SOLVE and (best := process.choose(is_apart)) is not None:
            gaps = np.abs(places - places[best])
            is_apart &= (np.minimum(gaps, shape - gaps) > np.maximum(reaches, reaches[best])).any(1)
            new.append(best)
        if not new:
            break
        exact = probe(places[new], np.exp(guess[new] + process.mean[new]), rng)
        errors += map(process.observe, np.log(exact) - guess[new])
        if len(errors) > _CHECKED and max(errors[-max(_CHECKED, len(new)) :]) < _TOLERANCE:
            break
    correction, error = process.predict(around.features)
    return np.exp(around.guess + correction, dtype=float), error / 2


def _rows(features: list[np.ndarray], points: np.ndarray | slice) -> np.ndarray:
    return np.array([feature[points] for feature in features]).T


def _distinct(features: list[np.ndarray], rng: np.random.Generator) -> np.ndarray:
    """Return a random point from each occupied cell of a grid on the features."""
    points, width = np.arange(len(features[0])), 0.02
    while True:
        keys = np.zeros(len(points), np.uint32)
        for feature in features:
            cells = np.rint((feature[points] if width > 0.02 else feature) / width)
            keys = keys * np.uint32(2654435761) + cells.astype(np.int32).view(np.uint32)
        order = rng.permutation(len(points))
        kept = order[np.unique(keys[order], return_index=True)[1]]
        # The cells widen as far as features of about five free dimensions would need.
        points, width = points[kept], width * max((len(kept) / _CANDIDATES) ** 0.2, 1.2)
        if len(points) <= _CANDIDATES:
            return points


class _Process:
    """A Gaussian process on some rows of features, by a Cholesky factor pivoted on the probes."""

    def __init__(self, rows: np.ndarray) -> None:
        self._rows, self._factor = rows.astype(float), np.zeros((_MOST_PROBES, len(rows)))
        self.mean, self._variances = np.zeros(len(rows)), np.ones(len(rows))
        self._chosen: list[int] = []
        self._pivots: list[float] = []
        self._values: list[float] = []

    def choose(self, allowed: np.ndarray) -> int | None:
        """Return the allowed row that is least known, if it is worth a probe, and count it in."""
        variances, rank = self._variances * allowed, len(self._chosen)
        best, factor = int(variances.argmax()), self._factor
        least = max(_NUGGET, _LEAST_SHARE * self._variances.max())
        if rank == _MOST_PROBES or variances[best] < least:
            return None
        column = _kernel(self._rows, self._rows[[best]])[:, 0] - factor[:rank, best] @ factor[:rank]
        self._chosen.append(best)
        self._pivots.append(math.sqrt(variances[best] + _NUGGET))
        factor[rank] = column / self._pivots[-1]
        self._variances -= factor[rank] ** 2
        return best

    def observe(self, value: float) -> float:
        """Take the value at the next chosen row, and return by how much it was missed."""
        rank = len(self._values)
        error = value - self.mean[self._chosen[rank]]
        self._values.append(value)
        self.mean += error / self._pivots[rank] * self._factor[rank]
        return abs(error)

    def predict(self, features: list[np.ndarray]) -> tuple[np.ndarray, float]:
        """Return the mean at any points, and its typical error at a probe that is left out.

        That error chooses the scale and the nugget, since the features do not explain everything.
        """
        fits, values = [], np.array(self._values)
        for scale in _SCALES:
            centres = scale * self._rows[self._chosen]
            spectrum, vectors = linalg.eigh(_kernel(centres, centres))
            for nugget in _NUGGETS:
                inverse = 1 / (spectrum + nugget)
                weights = vectors @ (inverse * (values @ vectors))
                error = math.sqrt(np.mean((weights / (vectors**2 @ inverse)) ** 2))
                fits.append((error, scale, centres.astype(np.float32), weights.astype(np.float32)))
        error, scale, centres, weights = min(fits, key=lambda fit: fit[0])
        spans = (slice(start, start + _CHUNK) for start in range(0, len(features[0]), _CHUNK))
        means = [_kernel(scale * _rows(features, span), centres) @ weights for span in spans]
        return np.concatenate(means), error


def _kernel(rows: np.ndarray, centres: np.ndarray) -> np.ndarray:
    exponents = rows @ (2 * centres.T)
    exponents -= np.square(centres).sum(axis=1)
    exponents -= np.square(rows).sum(axis=1)[:, None]
    # Subnormal numbers are slow.
    return np.exp(np.maximum(exponents, -30, out=exponents), out=exponents)


class _Probe:
    """The fill moves the mean of x by a matrix M, and so adds M K⁻¹ Mᵀ to its covariance."""

    def __init__(self, solver: EmbeddedSolver, log_ratio: float) -> None:
        modes, spread = solver.modes, solver.modes.spread(math.exp(log_ratio))
        self._solver, self._solve = solver, solver.imputer.solver_at(log_ratio)
        self._least = mean_over_modes(modes, spread)  # the variance if no datum were lacking
        self._filter = solver.imputer.embedding.scale * modes.transfer * spread

    def __call__(self, places: np.ndarray, guesses: Array, rng: np.random.Generator) -> Array:
        """Return the variances at places in the frame that are all but uncorrelated."""
        embedding, basis = self._solver.imputer.embedding, self._solver.system.readout.basis
        shape, count = embedding.shape, len(embedding.free)
        at = np.ravel_multi_index((places + [inside.start for inside in embedding.frame]).T, shape)
        grid, sizes = np.zeros(math.prod(shape)), rng.choice([-1, 1], len(at)) / np.sqrt(guesses)
        grid[at] = sizes
        pull = embedding.adjoint(self._filter * fft.rfftn(grid.reshape(shape), norm="ortho"))
        units = embedding.scale * embedding.ramp_scales
        if basis is not None:
            pull[count:] += (basis.T @ grid)[len(grid) :] / units
        fill = self._solve(pull, _SOLVE_ERROR)
        spectrum = self._filter.conj() * embedding.spectrum(fill, np.zeros(shape))
        x = synthesise(spectrum, shape, "periodic").ravel()
        x = x if basis is None else basis @ np.r_[x, fill[count:] / units]
        return self._least + np.maximum(x[at] / sizes, 0)
