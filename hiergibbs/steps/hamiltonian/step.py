"""The Hamiltonian step (Duane, Kennedy, Pendleton and Roweth 1987; Neal 2011)."""

import math

import numpy as np

from hiergibbs.errors import UnsupportedModelError
from hiergibbs.model import Model
from hiergibbs.steps.base import State, Step
from hiergibbs.steps.hamiltonian.dynamics import Dynamics
from hiergibbs.steps.hamiltonian.integrator import schedule
from hiergibbs.steps.hamiltonian.potential import Potential
from hiergibbs.steps.hamiltonian.start import first_guess, first_point
from hiergibbs.steps.hamiltonian.tuning import (
    fit_geometry,
    forget_averages,
    latent_in,
    residuals_in,
)
from hiergibbs.steps.sampler import current_system
from hiergibbs.validation import Array

DURATION = 7.0  # of a trajectory, where a mode that the mass matrix suits has a period of 2π
MOST_GRADIENTS = 500
_HELD_MOVES, _SETTLING_MOVES = 4, 8
_LONGEST_STEP = 0.4
_PROCESSED_SIZE = 20_000  # with fewer unknowns, trajectories are too short to repay the processing
_TOP_SPEED = 0.06  # of a log precision early in the warm-up, so that it does not outrun the mass
_TYPICAL_ERROR = 0.45  # in the energy; about three quarters of the trajectories are then accepted
# Shares of the warm-up: until the Metropolis test is strict, and until the mass matrix is final.
_LENIENT_SHARE, _FITTING_SHARE = 0.5, 0.8


class HamiltonianStep(Step):
    """Move z, the precisions and the parameters along one trajectory, with a Metropolis test.

    Far from the posterior, the error in the energy grows with the number of unknowns. So the test
    begins lenient and tightens over the warm-up, and the step size follows it down.
    """

    def __init__(self, model: Model) -> None:
        if not all(term.factor.has_energy for term in model.system.terms):
            raise UnsupportedModelError("method='hamiltonian' needs the energy of every factor")
        self.model, self.potential = model, Potential(model)
        self.coordinates = self.potential.coordinates
        # Long trajectories are for the slow modes at edges, and those that a link leaves.
        is_concave = all(term.factor.is_log_concave for term in model.system.terms)
        grids = self.potential.partition.grids
        brevity = 0.5 if not grids else 0.3 if is_concave else 1.0
        self._brevity = 1.0 if model.system.link else brevity
        self._leniency = max(model.system.size / 15, 3)
        # Few unknowns can all wander to where the curvature is high, and only short steps leave.
        self._jitter = 0.15 + 1.5 / (1 + model.system.size / 300)
        self._typical_error = _TYPICAL_ERROR / (1 + 4 / (1 + model.system.size / 300))

    def start(self, state: State, rng: np.random.Generator) -> None:
        point = first_point(self.potential, rng)
        z = first_guess(self.potential.system_at(point), rng)
        if (constrained := self.potential.constrained) is not None:
            z[constrained] = np.maximum(z[constrained], self.model.scales["prior"] / 100)
        if link := self.model.system.link:
            z = link.inverse(z)
        self._place(state, z, point)
        for term in self.potential.system_at(point).terms:
            if term.is_data and term.factor.energy(term.residuals(state["z"]), 1.0) == math.inf:
                z[self.model.operators_at({}).spans[0].stop :] = 0  # a component made a rate < 0
                self._place(state, z, point)
        state["step_size"] = np.array(0.2)
        for move in range(_SETTLING_MOVES):
            is_held = move < _HELD_MOVES
            self._match_precisions(state, priors_too=is_held and bool(np.ptp(z)))
            fit_geometry(self.potential, state, memory=0.0, is_held=is_held)
            self._move(
                state, rng, 2.0 / self._brevity if is_held else DURATION, self._leniency, rate=0.4
            )

    def __call__(self, state: State, rng: np.random.Generator) -> dict[str, float]:
        if not state["tuning"]:
            forget_averages(state)
            return self._move(state, rng, DURATION, leniency=1.0, rate=0.0)
        done = int(state["tuning_total"] - state["tuning"])
        share = done / int(state["tuning_total"])
        if share < _FITTING_SHARE and done % 2:
            fit_geometry(self.potential, state, memory=min(share * done / (1 + done) * 1.25, 0.95))
        strict = max(done * (1 - _LENIENT_SHARE / share), 0) if done else 0
        leniency = self._leniency ** max(1 - share / _LENIENT_SHARE, 0)
        return self._move(
            state,
            rng,
            DURATION * (2 if share < _LENIENT_SHARE else 1),
            leniency,
            rate=1 / (3 + strict),
        )

    def _place(self, state: State, z: Array, point: Array) -> None:
        state["z"], state["point"] = z, point
        if link := self.model.system.link:
            state["z"], state["latent"] = link(z)[0], z
        state["precisions"] = self.potential.precisions(point)
        if self.model.parameters:
            state["parameters"] = np.array([*self.coordinates.parameter_values(point).values()])

    def _match_precisions(self, state: State, priors_too: bool) -> None:
        """Move each precision towards its most likely value given z."""
        system, precisions = current_system(self.model, state), state["precisions"].copy()
        for k, term in enumerate(system.terms):
            if not self.potential.is_unknown[k] or not (term.is_data or priors_too):
                continue
            residuals = residuals_in(state, term)
            for _ in range(1 if term.factor.is_gaussian else 8):
                slope = term.factor.gradient(residuals.copy(), precisions[k])
                precisions[k] *= np.clip(term.rank / 2 / max(slope, 1e-300), 1e-3, 1e3)
        point = self.coordinates.with_precisions(state["point"], np.log(precisions))
        self._place(state, latent_in(state), point)

    def _move(
        self, state: State, rng: np.random.Generator, duration: float, leniency: float, rate: float
    ) -> dict[str, float]:
        duration *= self._brevity
        dynamics, step = Dynamics.from_state(self.potential, state), float(state["step_size"])
        jittered = step * math.exp(rng.uniform(-self._jitter, 0.15))
        count = min(math.ceil(duration * rng.uniform(0.35, 1.35) / jittered), MOST_GRADIENTS)
        moves = schedule(count, is_processed=len(state["z"]) >= _PROCESSED_SIZE)
        error, z, point = math.inf, latent_in(state), state["point"]
        before = dynamics.energy(current_system(self.model, state), z, point)
        top_speed = _TOP_SPEED + 1 / math.sqrt(len(z)) if leniency > 1 else math.inf
        try:
            with np.errstate(all="ignore"):
                z, point, gain = dynamics.trajectory(z, point, jittered, moves, rng, top_speed)
                system = self.potential.system_at(point)
                error = dynamics.energy(system, z, point) - before + gain
                error /= leniency + (leniency > 1) * abs(gain) / 20
        except UnsupportedModelError:
            raise
        except (ValueError, OverflowError):
            pass  # the trajectory diverged, or went where a PSF underflows
        error = error if math.isfinite(error) else math.inf
        allowance = rng.standard_exponential()
        if abs(error) < allowance + 3 if leniency > 1 else error < allowance:
            self._place(state, z, point)
            state["_system"] = self.coordinates.parameter_values(point), system
        if rate:
            excess = np.clip(math.log(abs(error) / self._typical_error + 1e-9), -1.5, 2.0)
            state["step_size"] = np.array(min(step * math.exp(-rate * excess / 1.5), _LONGEST_STEP))
        acceptance = math.exp(-max(error, 0))
        return {"acceptance_rate": acceptance, "n_steps": len(moves), "step_size": step}
