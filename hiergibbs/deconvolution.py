"""The one-liner."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from hiergibbs.batches import sample_stack
from hiergibbs.errors import ConditioningError, UnsupportedModelError
from hiergibbs.fit.choice import Choice, choose_noise
from hiergibbs.model import Data, Model
from hiergibbs.model.sources.locating import are_point_sources, located
from hiergibbs.operators import Convolution
from hiergibbs.operators.metadata import Metadata
from hiergibbs.operators.psf_checks import channel_psfs, usable_psf
from hiergibbs.priors import Prior
from hiergibbs.priors.adaptive import Adaptive
from hiergibbs.sampling import RunOptions, sample
from hiergibbs.validation import one_of, real_array, whole_number


def deconvolve(
    data: Any,
    psf: Any,
    boundary: str = "open",
    channel_axis: int | None = None,
    *,
    prior: Any = None,
    noise: Any = None,
    center: Any = None,
    coords: Any = None,
    components: Any = None,
    nonnegative: bool = False,
    spacing: Any = None,
    **sample_options: Any,
) -> Any:
    """Undo a blur in one to three dimensions, inferring the noise level and the smoothness.

    Parameters
    ----------
    data
        The blurred signal, image or volume; NaN marks a missing value.
    psf
        The point spread function, centred on tap `taps // 2` or in FFT order, and never rescaled.
        With `channel_axis` it may hold one for each channel. A raw crop of a bead is refused, and
        so is a PSF far off centre unless `center` is given.
    boundary : {"open", "zero", "periodic", "reflect"}
        What lies outside the frame. With "open" the scene goes on, and is inferred.
    channel_axis
        The axis of colour or other channels; each gets its own precisions.
    prior
        `Adaptive` by default; `Smooth` if a `solver` is named, or a `method` that needs one, and
        for a line whose PSF has unknown parameters.
    noise
        By default it is chosen from the data, and `result.attrs["noise"]` says how;
        `GaussianNoise()` is white noise of one level. Error bars have the shape of one channel,
        or of `data`.
    coords, components, nonnegative, spacing
        As in `Model`, for one channel. Under `Adaptive`, clear stars or beads become the
        `PointSources` "stars" unless `components` are given, and `result.attrs["sources"]` says so.
    center
        As in `Convolution`.
    **sample_options
        As in `sample`.

    Returns
    -------
    xarray.DataTree, or arviz.InferenceData on ArviZ 0.23
        `result["estimate"]["x_mean"]` and `"x_sd"` have the shape of `data`.
    """

    options = RunOptions(**sample_options)
    is_adaptive = isinstance(prior or _default_prior((2,), None, options), Adaptive)
    placed, name = (
        components,
        options.default_sources if is_adaptive and components is None else None,
    )

    def blurred(y: Any, noise: Any, position: int) -> Data:
        shape = _shape_of(y)
        is_column = shape[1:] == (1,) and np.ndim(psf) < 2
        own = psfs[position] if psfs else _along(psf, y)
        blur = Convolution(own, shape[:1] if is_column else shape, boundary, center)
        return Data(blur, y, noise)

    def build(y: Any, noise: Any, choice: Choice | None, position: int = 0) -> Model:
        given: Any = blurred(y, noise, position)
        own = prior or _default_prior(given.A.frame_shape, psf, options)
        given = choice.applied_to(given) if choice else given
        others = {"components": placed, "nonnegative": nonnegative, "spacing": spacing}
        model = Model(given, None, own, None, coords, **others)
        return model.replace(choice=choice)

    def choose(
        bounds_noise: bool | None, slices: Sequence[Any], noises: Sequence[Any]
    ) -> list[Choice | None]:
        """Choose the noise, unless `bounds_noise` is None, and find any point sources."""
        nonlocal placed
        sets = {}
        for position, given in enumerate(zip(slices, noises, strict=True)):
            with suppress(ValueError):  # `build` reports it
                sets[position] = blurred(*given, position)
        chosen = {}
        if bounds_noise is not None:
            # Counts imply x ≥ 0, which would cut another prior off at zero.
            allows_counts = is_adaptive and are_point_sources(components)
            choices = choose_noise(list(sets.values()), allows_counts, bounds_noise)
            chosen = dict(zip(sets, choices, strict=True))
        channels = [chosen[k].applied_to(own) if chosen else own for k, own in sets.items()]
        placed = located(components, channels, name)
        return [chosen.get(position) for position in range(len(slices))]

    def run(chooser: Any) -> Any:
        if channel_axis is not None:
            stack = data, noise, "channel", channel_axis
            return sample_stack(build, *stack, options, chooser, shares_operator=not psfs)
        choice = chooser([data], [noise])[0]
        return sample(build(data, noise, choice), **sample_options)

    axes, psfs = len(_shape_of(data)), None
    if channel_axis is not None:
        axis = whole_number(channel_axis, "channel_axis", minimum=-axes)
        one_of(axis, "channel_axis", range(-axes, axes))
        if np.ndim(psf) == axes:
            psfs = channel_psfs(_along(psf, data), _shape_of(data), axis, center)
    elif axes == 3 and np.ndim(psf) == 2:
        raise ValueError(
            f"data of shape {_shape_of(data)} need a PSF with three axes, or channel_axis to "
            "say which axis holds colours or separate images"
        )
    psf = psf if psfs else usable_psf(psf, center)
    if getattr(noise, "is_provisional", noise is None) and not options.extends_first_release:
        # If the method or solver cannot take what is found, the check of the fit reports it.
        with suppress(UnsupportedModelError):
            if not is_adaptive:
                # The solvers resolve fainter noise than the survey, or say that they cannot.
                with suppress(ConditioningError):
                    return run(partial(choose, False))
            return run(partial(choose, True))
    return run(partial(choose, None))


def _default_prior(shape: tuple[int, ...], psf: Any, options: RunOptions) -> Prior | None:
    """A solver, or a method that needs one, asks for the Gaussian default of `Model`."""
    if len(shape) == 1 and getattr(psf, "parameters", None):
        return None  # one line barely tells a blur from its own smoothness, and chains mix slowly
    is_free = options.method in ("auto", "hamiltonian") and options.solver == "auto"
    return Adaptive(shape) if is_free else None


def _shape_of(data: Any) -> tuple[int, ...]:
    return np.shape(data) or real_array(data, "the data", missing=True).shape


def _along(psf: Any, data: Any) -> Any:
    """Put the named axes of a PSF in the order of the data's."""
    own = Metadata.of(psf).names_only()
    return own.conform(real_array(psf, "psf"), Metadata.of(data), "psf") if own.axes else psf
