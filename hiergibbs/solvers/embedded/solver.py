"""Gaussian draws of z: complete the data, then draw the field mode by mode."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hiergibbs.errors import UnsupportedModelError
from hiergibbs.operators import Convolution
from hiergibbs.solvers.base import Conditional, Solver
from hiergibbs.solvers.embedded.completion import Completer, Completion
from hiergibbs.solvers.embedded.cost import estimate_cost
from hiergibbs.solvers.embedded.embedding import Embedding
from hiergibbs.solvers.embedded.scan import Scan
from hiergibbs.solvers.embedded.structure import recognise
from hiergibbs.solvers.spectral.transforms import FourierModes
from hiergibbs.system import System
from hiergibbs.validation import Array


class EmbeddedSolver(Solver):
    """A convolution with an open boundary, missing data or error bars, by FFTs alone.

    Attributes
    ----------
    likely_precisions
        λ and δ near the highest mode of their posterior.
    """

    name = "embedded"

    def __init__(self, system: System) -> None:
        self.system = system
        structure, data = recognise(system), system.terms[0]
        self.sweep_seconds = estimate_cost(system, structure).sweep_seconds
        weights, target = (a.reshape(structure.frame_shape) for a in (data.weights, data.target))
        embedding = Embedding(structure.shape, structure.frame, weights, structure.ramps)
        self._blur = structure.blur
        self._modes = FourierModes(
            structure.blur, structure.penalty_symbol(), structure.shape, embedding.scale**2
        )
        completer = Completer(embedding, self._modes, target)
        peak = Scan(system, completer, structure.seen).peak()
        self.completer = completer.anchored(peak.log_ratio, peak.completion)
        self.likely_precisions = np.exp(peak.log_noise_precision + np.array([0, peak.log_ratio]))

    def conditional(
        self, precisions: Array, local_weights: Sequence[Array | None] | None = None
    ) -> Conditional:
        if local_weights is not None and any(w is not None for w in local_weights):
            raise UnsupportedModelError("the embedded route takes no local weights")
        return _EmbeddedConditional(self, precisions[0], math.log(precisions[1] / precisions[0]))

    def field(
        self,
        completion: Completion,
        noise_precision: float,
        log_ratio: float,
        rng: np.random.Generator | None,
    ) -> Array:
        """Return a draw of z given the complete data, or its mean if `rng` is None."""
        modes, embedding, ratio = self._modes, self.completer.embedding, math.exp(log_ratio)
        if isinstance(self._blur, Convolution):
            data = embedding.scale * self._blur.transfer()
            np.conjugate(data, out=data)
            data *= completion.spectrum
        else:
            data = embedding.scale * completion.spectrum
        if rng is None:
            field = modes.synthesise((data / (modes.gain + ratio * modes.penalty))[None])
        else:
            field = modes.draw(data, np.array([noise_precision]), np.array([ratio]), rng)
        slopes = completion.fill[len(embedding.free) :] / (embedding.scale * embedding.ramp_scales)
        return np.concatenate([field[0], slopes])


@dataclass(frozen=True)
class _EmbeddedConditional:
    solver: EmbeddedSolver
    noise_precision: float
    log_ratio: float

    def mean(self) -> Array:
        return self.draw(None)

    def draw(self, rng: np.random.Generator | None) -> Array:
        completion = self.solver.completer.complete(self.noise_precision, self.log_ratio, rng)
        return self.solver.field(completion, self.noise_precision, self.log_ratio, rng)

    def log_determinant(self) -> float:
        raise UnsupportedModelError("the embedded route has no log-determinant")
