"""The step that moves a noise's own parameters, given the residuals."""

import math
from dataclasses import dataclass
from functools import partial
from typing import cast

import numpy as np

from hiergibbs.hyperpriors.slice import slice_step
from hiergibbs.noise.likelihood import Likelihood
from hiergibbs.steps.base import State, Step
from hiergibbs.steps.hamiltonian.potential import Potential
from hiergibbs.steps.sampler import current_system
from hiergibbs.validation import Array

_FIRST_SWEEPS = 3


@dataclass(frozen=True)
class NoiseStep(Step):
    """Slice sampling (Neal 2003) of each parameter of the term at `index`, and its latent errors.

    An unknown precision moves along so as to keep the mean log variance, which is a shear of unit
    Jacobian. The state's entries are named after the term: "_positions" holds the parameters' free
    coordinates, "_widths" those of their slices, and "_filled" any latent errors.
    """

    potential: Potential
    index: int

    def start(self, state: State, rng: np.random.Generator) -> None:
        term = self.potential.terms[self.index]
        factor = cast(Likelihood, term.factor)
        positions = [prior.position(factor.values[k]) for k, prior in factor.parameters.items()]
        state[f"{term.name}_positions"] = np.array(positions)
        state[f"{term.name}_widths"] = np.ones(len(positions))
        residuals = (
            current_system(self.potential.model, state).terms[self.index].residuals(state["z"])
        )
        if not math.isfinite(factor.energy(residuals, state["precisions"][self.index])):
            raise ValueError(
                "PoissonNoise needs A x ≥ 0, but that fails for a positive x. Clip the negative "
                "entries of A or of the PSF"
            )
        for _ in range(_FIRST_SWEEPS):
            self(state, rng)

    def __call__(self, state: State, rng: np.random.Generator) -> dict[str, float]:
        term = current_system(self.potential.model, state).terms[self.index]
        factor = cast(Likelihood, term.factor)
        residuals = term.residuals(state["z"])
        if len(factor.filled):
            filled = factor.fill(residuals, state["precisions"][self.index], rng)
            factor = factor.at({}, filled)
            state[f"{term.name}_filled"] = filled
        if factor.parameters:
            factor = self._move(state, factor, residuals, rng)
        if "offset" in factor.parameters:
            self._trade_offset(state, factor, rng)
        precision = state["precisions"][self.index]
        if factor.weighs_data:
            state[f"{term.name}_weights"] = factor.data_weights(residuals, precision)
        return {}

    def _trade_offset(self, state: State, factor: Likelihood, rng: np.random.Generator) -> None:
        """Raise the offset and lower x by as much, since the data fix their sum far better."""
        system = current_system(self.potential.model, state)
        term, z, link = system.terms[self.index], state["z"], system.link
        is_x = np.arange(len(z)) < self.potential.model.operators_at({}).spans[0].stop
        direction = is_x / (term.matrix @ (1.0 * is_x)).mean(where=factor.seen)
        key, prior = f"{term.name}_positions", factor.parameters["offset"]
        is_offset = np.array(list(factor.parameters)) == "offset"
        (old,), moved = state[key][is_offset], {}

        def log_density(position: float) -> float:
            u = np.array(position)
            new = z - (prior.value(u) - prior.value(np.array(old))) * direction
            if not new[is_x].min() > 0:
                return -math.inf
            moved.update({"z": new, key: np.where(is_offset, u, state[key])})
            latent, log_jacobian = new, 0.0
            if link:  # x is a multiple of a power of the latent field
                ratios = (new[is_x] / z[is_x]) ** (1 / link.power)
                latent = moved["latent"] = np.r_[state["latent"][is_x] * ratios, new[~is_x]]
                log_jacobian = (1 - link.power) * np.log(ratios).sum()
            inputs = [new if t.is_data else latent for t in system.terms]
            energy = self.potential.given(state | moved).energy(system, inputs, state["point"])
            return float(prior.log_density(u) + log_jacobian - energy)

        if z[is_x].min() > 0:
            slice_step(log_density, old, rng, bounds=prior.support)
            state |= moved

    def _move(
        self, state: State, factor: Likelihood, residuals: Array, rng: np.random.Generator
    ) -> Likelihood:
        potential, index = self.potential, self.index
        term, priors = potential.terms[index], list(factor.parameters.values())
        positions, widths = (state[f"{term.name}_{key}"].copy() for key in ("positions", "widths"))
        energy, volume = factor.energy_given(residuals), factor.log_volume(residuals)
        along = np.zeros(len(state["point"]))
        if is_unknown := potential.is_unknown[index]:
            along[potential.count + potential.is_unknown[:index].sum()] = 1
        moved, point = factor, state["point"]

        def log_density(k: int, position: float) -> float:
            nonlocal moved, point
            positions[k] = position
            moved = factor.at_positions(positions)
            if is_unknown:
                point = state["point"] + along * (moved.log_volume(residuals) - volume)
            precision = potential.precisions(point)[index]
            total = priors[k].log_density(np.array(position)) - energy(moved, precision)
            log_prior = potential.coordinates.log_prior(point)
            return float(total + log_prior + term.rank / 2 * np.log(precision))

        with np.errstate(all="ignore"):
            for k in list(range(len(priors))) * factor.sweeps:
                old, bounds = positions[k], np.clip(priors[k].support, -200, 200)
                new, _ = slice_step(
                    partial(log_density, k),
                    old,
                    rng,
                    width=widths[k],
                    bounds=tuple(bounds),
                )
                if state["tuning"]:
                    widths[k] += 0.3 * (4 * abs(new - old) - widths[k])
        state[f"{term.name}_positions"], state[f"{term.name}_widths"] = positions, widths
        state["point"], state["precisions"] = point, potential.precisions(point)
        return moved
