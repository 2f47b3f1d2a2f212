"""The hyperparameters of a frame, inferred from a mosaic of it, and tiles that take them over."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from hiergibbs.deblurring import Deblurring, aligned
from hiergibbs.model import Model
from hiergibbs.model.sources.component import PointSources
from hiergibbs.noise import GaussianNoise
from hiergibbs.operators.grids import Shape
from hiergibbs.operators.parametric import at
from hiergibbs.operators.positions import steps_of
from hiergibbs.sampling.run import Run
from hiergibbs.tiling.frame import Frame
from hiergibbs.tiling.grid import halo_for
from hiergibbs.validation import Array

_MAD = 1.4826


@dataclass(frozen=True)
class Settings:
    """What the tiles of one channel share; small enough to send with each."""

    job: Deblurring
    precisions: dict[str, Any]
    link_scale: float | None

    @classmethod
    def learnt(cls, job: Deblurring, model: Model, run: Run) -> Self:
        """Hold the hyperparameters at the medians of the mosaic's run.

        A noise with unknowns of its own is inferred anew, since those refer to the tile's data.
        """
        medians = {str(k): float(v.median()) for k, v in run.groups["posterior"].items()}
        values = {name: medians[name] for name in model.parameters}
        terms = ["prior", *["noise"] * (not model.noise_parameters)]
        precisions = {
            name: medians.get(name, term.precision)
            for term in model.system.terms
            if term.name in terms and (name := f"{term.name}_precision")
        }
        prior = at(model.prior, values).replace(
            parameters={}, precision=precisions["prior_precision"]
        )
        job = replace(
            job, psfs=[at(model.A, values).psf], prior=prior, spacing=None, like=model.choice
        )
        if job.components is None and "sources" in run.attrs:
            job = replace(job, components={job.sources: PointSources()})
        return cls(job, precisions, model.system.link.scale if model.system.link else None)

    def model(self, y: Array, noise: GaussianNoise) -> Model:
        """Return the model of a tile."""
        fixed = dict(self.precisions)
        if noise.is_counts or (self.job.like and self.job.like.counts):
            fixed.pop("noise_precision", None)
        noise = noise.replace(precision=fixed.get("noise_precision", noise.precision))
        model = on_shape(self.job, y.shape).model(y, noise)
        if self.link_scale and model.system.link:  # each puts its field in units of its own
            fixed["prior_precision"] *= self.link_scale / model.system.link.scale
        return model.with_precisions(**fixed)


def of_channel(job: Deblurring, frame: Frame, channel: int) -> Deblurring:
    """Return the job for plain pieces of one channel, with what the frame's labels imply."""
    psf, spacing = aligned(job.psfs[channel % len(job.psfs)], frame.y_metadata), job.spacing
    if spacing is None and getattr(job.prior, "reads_labels", True) and len(frame.shape) > 1:
        spacing = steps_of(frame.x_metadata.axes, frame.shape)
    return replace(job, psfs=[psf], spacing=spacing, coords=None)


def on_shape(job: Deblurring, shape: Shape) -> Deblurring:
    """Return the job for a piece of the frame."""
    return replace(job, prior=job.prior and job.prior.replace(shape=shape))


def halo_of(model: Model, run: Run, psf: Array, shape: Shape) -> Shape:
    """Return how far the tiles of a frame must overlap, given the run on its mosaic."""
    y, estimate = model.y, run.groups["estimate"]
    errors = np.nanmedian(np.abs(y - run.groups["fit"]["fitted"].values))
    mean, sd = (np.where(np.isnan(y), np.nan, estimate[f"x_{part}"]) for part in ("mean", "sd"))
    steps = np.nanmedian(np.abs(np.diff(mean, axis=0)))
    ratio = (_MAD * errors) ** 2 / ((_MAD * steps) ** 2 + np.nanmedian(sd) ** 2)
    return halo_for(model.A.with_psf(psf), shape, ratio)
