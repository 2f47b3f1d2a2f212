"""Matérn fields on points and on grids."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import fft, sparse
from scipy.linalg import lapack

from hiergibbs.errors import UnsupportedModelError
from hiergibbs.hyperpriors import LogUniform
from hiergibbs.operators import Convolution, Kronecker
from hiergibbs.operators.blocks import Product
from hiergibbs.operators.domain import Domain
from hiergibbs.operators.grids import Shape, as_shape
from hiergibbs.operators.linear_map import DENSE_LIMIT
from hiergibbs.operators.metadata import Metadata
from hiergibbs.operators.parameter import Parameter, PositiveParameter, as_parameter, value_of
from hiergibbs.operators.stationary import SpectralRoot
from hiergibbs.priors import matern_kernel
from hiergibbs.priors.base import Penalty, Prior, no_null_space
from hiergibbs.priors.gaussian import covariance_penalty, precision_penalty
from hiergibbs.validation import Array, one_of, positive_number, real_array

# Grids up to this size are treated densely: once for a fixed length, at each draw for an unknown.
_DENSE_FIXED, _DENSE_UNKNOWN = 2500, 400
# The correlation that may be left between opposite edges of a grid, across its margin.
_WRAP_AROUND = 0.005
_HEADROOM = 1.3  # so that the next pilot run does not ask for more again
_WIDEST_MARGIN = 4  # in frames
_SAFE_MARGIN = 64  # points
# A squared exponential's spectrum underflows; this far below its peak it is lost to rounding.
_SPECTRUM_FLOOR = 1e-18


class Matern(Prior):
    """A stationary field with covariance c(r)/δ, where c is the Matérn correlation.

    With s = √(2ν) r / length, c(r) = 2^(1-ν)/Γ(ν) · s^ν K_ν(s), and for ν = ∞ it is
    exp(-r² / (2 length²)). So `prior_sd` is the field's standard deviation about its mean.

    Points and small grids take the dense covariance. A large grid is set in a periodic one,
    with a margin across which the correlation falls to 0.005.

    Parameters
    ----------
    where : int, tuple of int, or array_like
        The shape of a grid, or the coordinates of n points as an (n,) or (n, d) array.
    nu : float
        The smoothness ν, from 0.1 up to and including `numpy.inf`.
    length : float, hyperprior or frozen scipy.stats distribution, optional
        A number fixes it. The default is log-uniform from the typical spacing to the extent of
        the points or of the grid.
    spacing : float or tuple of float
        The step of a grid, in the units of `length`.
    boundary : {None, "free", "periodic", "reflect"}
        "free" is a window on an endless field; the others wrap or mirror it at the grid's edges.
        None follows a periodic or reflecting `Convolution`, and is otherwise "free".
    mean : float or array_like
    precision : float or hyperprior, optional
        δ. The default is a half-Cauchy on δ^-½ whose scale follows the data.

    Examples
    --------
    >>> on_a_grid = hg.Matern((64, 64), length=10)
    >>> at_points = hg.Matern(np.array([0.0, 0.4, 1.5, 1.7]), nu=2.5)
    """

    shape: Shape
    parameters: dict[str, Parameter]

    def __init__(
        self,
        where: Any,
        nu: float = 1.5,
        length: Any = None,
        *,
        spacing: Any = 1.0,
        boundary: str | None = None,
        mean: Any = 0.0,
        precision: Any = None,
    ) -> None:
        super().__init__(mean, precision)
        self.nu = math.inf if np.ndim(nu) == 0 and nu == math.inf else positive_number(nu, "nu")
        if self.nu < 0.1:
            raise ValueError(f"nu must be at least 0.1; got {nu!r}")
        self.boundary = one_of(boundary, "boundary", (None, "free", "periodic", "reflect"))
        self.is_grid = np.isscalar(where) or (
            isinstance(where, tuple) and all(hasattr(n, "__index__") for n in where)
        )
        self.points = None if self.is_grid else _checked_points(where, boundary, spacing)
        self._points = Metadata.of_rows(where)
        self.shape = as_shape(where) if self.points is None else (len(self.points),)
        self.spacing = _checked_spacing(spacing, len(self.shape))
        self._distances = None if self.points is None else _distance_table(self.points)
        self.length = as_parameter(self._default_length() if length is None else length, "length")
        if isinstance(self.length, float):
            positive_number(self.length, "length")
        elif not isinstance(self.length, PositiveParameter):
            raise ValueError("the prior of length must have no mass below zero; truncate it there")
        self.parameters = {} if isinstance(self.length, float) else {"length": self.length}
        self._value = value_of(self.length, None)
        self._is_large = self.is_grid and math.prod(self.shape) > (
            _DENSE_UNKNOWN if self.parameters else _DENSE_FIXED
        )
        # The length that the margin is sized for; `covering` raises an unknown one as needed.
        first_guess = max(self.shape) ** 0.5 / 2 * self.spacing.min()
        self._longest = first_guess if self.parameters else self._value

    def __repr__(self) -> str:
        length = getattr(self.length, "prior", self.length)
        return (
            f"Matern({self.shape}, nu={self.nu}, length={length!r}, precision={self.precision!r})"
        )

    def _default_length(self) -> LogUniform:
        if self._distances is not None:
            distances, index = self._distances
            apart = np.where(distances > 0, distances, np.inf)[index].min(axis=1)
            shortest, longest = np.median(apart), distances[-1]
            if longest == 0:
                raise ValueError("the points must not all coincide")
        else:
            sides = np.multiply(self.shape, self.spacing)
            shortest, longest = self.spacing.min(), math.hypot(*sides)
        return LogUniform(min(shortest, longest / 4), longest)

    def at(self, values: Mapping[str, float]) -> Self:
        """Return the prior at a given value of its unknown length."""
        (name,) = self.parameters
        return self.replace(_value=value_of(self.length, values.get(name)))

    def covering(self, values: Mapping[str, float]) -> Self:
        length = max((values.get(name, 0.0) for name in self.parameters), default=0.0)
        if not self._is_large or length <= self._longest:
            return self
        return self.replace(_longest=_HEADROOM * length)

    def for_component(self, name: str) -> Self:
        return self.replace(parameters={f"{name}_length": p for p in self.parameters.values()})

    def covariance(self, length: float | None = None) -> Array:
        """Return c(r) between all pairs of points, with a free boundary.

        An unknown length is taken at the centre of its prior, unless one is given.
        """
        length = self._value if length is None else positive_number(length, "length")
        return self._correlations(self.shape, self.spacing, length)

    def extends_past_frame(self) -> bool:
        return self.is_grid and self.boundary in (None, "free")

    def margin(self) -> Shape | None:
        if not self.extends_past_frame() or len(self.shape) > 3:
            return None
        if not self._is_large:
            return (0,) * len(self.shape) if len(self.shape) > 1 else None
        steps = matern_kernel.reach(self.nu, _WRAP_AROUND) * self._longest / self.spacing
        if (steps <= _WIDEST_MARGIN * max(self.shape)).all():
            return tuple(map(math.ceil, steps))
        if math.prod(self.shape) <= DENSE_LIMIT or self._is_separable(self.shape):
            return None
        raise UnsupportedModelError(
            f"a length of up to {self._longest:.3g} needs a margin of {steps.max():.0f} points "
            f"around a grid of shape {self.shape}, past the limit of {_WIDEST_MARGIN} frames; use "
            "a shorter length or a narrower prior on it, boundary='reflect', or a GMRF"
        )

    def penalty(self, domain: Domain) -> Penalty:
        stated = covariance_penalty
        if self.needs_precision:
            stated = partial(precision_penalty, axes=len(domain.shape))
        if not self.is_grid:
            return stated(_pivoted_root(self.covariance()))
        blur, shape = domain.convolution, domain.shape
        boundary = self.boundary or (blur.boundary if blur else "free")
        if boundary in ("periodic", "reflect"):
            return self._spectral_penalty(shape, boundary, blur)
        if self._is_large and blur is not None and domain.is_open and self._fits_margin(blur):
            return self._spectral_penalty(shape, "periodic", blur)
        is_wide = self.needs_precision and math.prod(shape) > _DENSE_UNKNOWN
        if is_wide and self.replace(boundary=None, _is_large=True).margin():
            return self._window_penalty(shape)
        if self._is_separable(shape):
            axes = zip(shape, self.spacing[:, None], strict=True)
            lines = (self._correlations((n,), step, self._value) for n, step in axes)
            return stated(Kronecker(*map(_pivoted_root, lines)))
        if math.prod(shape) <= DENSE_LIMIT:
            correlations = self._correlations(shape, self.spacing, self._value)
            return stated(_pivoted_root(correlations))
        return self._window_penalty(shape)

    def _fits_margin(self, blur: Convolution) -> bool:
        return blur.margin is not None and blur.margin == self.margin()

    def _is_separable(self, shape: Shape) -> bool:
        return math.isinf(self.nu) and len(shape) > 1 and max(shape) <= DENSE_LIMIT

    def _correlations(self, shape: Shape, spacing: Array, length: float) -> Array:
        if self._distances is not None:
            distances, index = self._distances
            return matern_kernel.correlation(distances / length, self.nu)[index]
        size = math.prod(shape)
        if size > DENSE_LIMIT:
            raise UnsupportedModelError(
                f"a dense covariance has at most {DENSE_LIMIT} rows; got {size}"
            )
        lags = np.ix_(*(np.arange(1 - n, n) * step for n, step in zip(shape, spacing, strict=True)))
        table = matern_kernel.correlation(np.sqrt(sum(lag**2 for lag in lags)) / length, self.nu)
        windows = np.lib.stride_tricks.sliding_window_view(table, shape)
        return np.array(np.flip(windows, tuple(range(len(shape))))).reshape(size, size)

    def _spectrum(self, shape: Shape, boundary: str) -> Array:
        if boundary == "reflect":
            frequencies = [np.pi * np.arange(n) / n for n in shape]
        else:
            cycles = [*map(fft.fftfreq, shape[:-1]), fft.rfftfreq(shape[-1])]
            frequencies = [2 * np.pi * cycle for cycle in cycles]
        spectrum = matern_kernel.spectrum(frequencies, self._value / self.spacing, self.nu)
        return np.maximum(spectrum, _SPECTRUM_FLOOR * spectrum.flat[0])

    def _spectral_penalty(self, shape: Shape, boundary: str, blur: Convolution | None) -> Penalty:
        root = SpectralRoot(1 / self._spectrum(shape, boundary), shape, boundary)
        size = math.prod(shape)
        return Penalty(
            root,
            no_null_space(size),
            size,
            partial(_log_determinant, root),
            is_covariance=True,
            variance_gain=None if blur is None else partial(self._variance_gain, blur.psf),
        )

    def _variance_gain(self, psf: Array) -> float:
        """Σₖₗ psfₖ psfₗ c(k - l) over Σ psf²: a blur keeps more of a correlated field."""
        padded = [2 * taps - 1 for taps in psf.shape]
        overlaps = fft.irfftn(np.abs(fft.rfftn(psf, padded)) ** 2, padded)
        lags = np.ix_(*(fft.fftfreq(n) * n * h for n, h in zip(padded, self.spacing, strict=True)))
        distances = np.sqrt(sum(lag**2 for lag in lags)) / self._value
        gain = (overlaps * matern_kernel.correlation(distances, self.nu)).sum() / overlaps.flat[0]
        return max(float(gain), 1e-16)

    def _window_penalty(self, shape: Shape) -> Penalty:
        """x is a window on a periodic field, which any operator can then take."""
        margin = self.replace(boundary=None, _is_large=True).margin()
        if margin is None:
            raise UnsupportedModelError(f"a Matérn field of shape {shape} is too large")
        if self.needs_precision and self.parameters:  # no pilot run will widen it
            margin = tuple(max(m, min(n, _SAFE_MARGIN)) for n, m in zip(shape, margin, strict=True))
        torus = tuple(
            fft.next_fast_len(n + m, real=True) for n, m in zip(shape, margin, strict=True)
        )
        inside = np.ravel_multi_index(np.ix_(*map(np.arange, shape)), torus).ravel()
        window = sparse.eye_array(math.prod(torus), format="csr")[inside]
        if self.needs_precision:
            return replace(self._spectral_penalty(torus, "periodic", None), basis=window)
        root = SpectralRoot(self._spectrum(torus, "periodic"), torus, "periodic")
        return covariance_penalty(Product(window, root))


def _log_determinant(root: SpectralRoot) -> float:
    return root.shape[0] * root.mean_over_modes(np.log(root.symbol()))


def _pivoted_root(correlations: Array) -> Array:
    """Return F with F Fᵀ = C, stopping where what is left of C is rounding error."""
    factor, pivots, rank, _ = lapack.dpstrf(correlations.T, tol=2e-15, lower=True, overwrite_a=True)
    return np.tril(factor[:, :rank])[np.argsort(pivots)]


def _distance_table(points: Array) -> tuple[Array, np.ndarray]:
    """Return the sorted distinct distances, and the place among them of each pair's."""
    distances = np.sqrt(sum(np.subtract.outer(axis, axis) ** 2 for axis in points.T))
    distinct, index = np.unique(distances, return_inverse=True)
    return distinct, index.reshape(distances.shape).astype(np.int32)


def _checked_points(where: Any, boundary: str | None, spacing: Any) -> Array:
    points = real_array(where, "points")
    if points.ndim not in (1, 2) or not points.size:
        raise ValueError(f"points must have shape (n,) or (n, d); got {points.shape}")
    if boundary not in (None, "free") or np.any(np.not_equal(spacing, 1)):
        raise ValueError("boundary and spacing are for a grid, whose shape is an int or a tuple")
    if len(points) > DENSE_LIMIT:
        raise UnsupportedModelError(
            f"a Matérn field takes at most {DENSE_LIMIT} scattered points; got {len(points)}. "
            "Put it on a grid, with an A that interpolates to the points"
        )
    return points.reshape(len(points), -1)


def _checked_spacing(spacing: Any, axes: int) -> Array:
    steps = real_array(spacing, "spacing")
    if steps.shape not in ((), (axes,)) or (steps <= 0).any():
        raise ValueError(f"spacing must be one positive number, or {axes}; got {spacing!r}")
    return np.broadcast_to(steps, (axes,))
