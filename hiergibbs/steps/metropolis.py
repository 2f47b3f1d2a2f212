"""Metropolis-Hastings on the parameters and precisions, and then a draw of x given them."""

import math

import numpy as np

from hiergibbs.marginal.coordinates import Coordinates
from hiergibbs.marginal.importance import Pilot
from hiergibbs.marginal.target import Evaluation, Target
from hiergibbs.solvers.base import Solver
from hiergibbs.steps.base import State, Step
from hiergibbs.steps.sampler import StepSampler
from hiergibbs.validation import Array

_OVERHEAD_SECONDS = 2e-4
_PILOT_SECONDS = 0.1  # for one round, if that buys more than the fewest points
_MOST_REPEATS = 8
_WALK_SCALES = math.log(0.2), math.log(3.0)
_WARMUP = 10
_BATCH = 32  # proposals drawn at once


def metropolis_sampler(
    target: Target, solver_name: str, seconds: float
) -> tuple[StepSampler, dict[str, float]]:
    """Return the sampler of a target that takes `seconds` to evaluate, and `Pilot.highest`."""
    seconds, model = seconds + _OVERHEAD_SECONDS, target.model
    affordable = _PILOT_SECONDS / seconds / max(len(target.coordinates), 1)
    step = MarginalMetropolis(target, int(np.clip(affordable, 30, 150)))
    warmup = _WARMUP if step.moves else 0
    sampler = StepSampler(
        model.system, [step], "collapsed", solver_name, warmup, model=model, carries_z=False
    )
    return sampler, step.highest


class MarginalMetropolis(Step):
    """Most moves are independent draws from a proposal fitted to the posterior (Tierney 1994).

    The others are random-walk steps, which keep a chain moving where that fit is poor. The
    proposal is fixed before any chain starts, so every draw comes from one exact kernel.
    """

    def __init__(self, target: Target, points_per_axis: int) -> None:
        self._target, self.moves, self.highest = target, 0, {}
        if len(target.coordinates):
            self._pilot = pilot = Pilot(target, points_per_axis)
            self.moves, self.highest = (
                min(round(1 / pilot.efficiency), _MOST_REPEATS),
                pilot.highest,
            )
            self._walk_share = min(0.4, max(0.05, 0.75 - pilot.efficiency))

    def start(self, state: State, rng: np.random.Generator) -> None:
        """Draw from the proposal, which is wider than the posterior."""
        point = self._pilot.proposal.draw(rng, 1)[0] if self.moves else np.zeros(0)
        found = self._target(point)
        if self.moves and found.log_density == -math.inf:
            found = self._target(self._pilot.mode)
        if found.failure:
            raise found.failure
        state["point"], state["log_density"] = found.point, np.array(found.log_density)

    def __call__(self, state: State, rng: np.random.Generator) -> dict[str, float]:
        current = state.get("_evaluation") or Evaluation(state["point"], state["log_density"])
        accepted = 0
        for _ in range(self.moves):
            moved = self._move(current, state, rng)
            accepted, current = accepted + (moved is not current), moved
        if current.solver is None:  # a block's first point needs one only if the chain stays there
            current = self._target(current.point)
        state["log_density"] = np.array(current.log_density)
        assert current.conditional is not None
        assert current.solver is not None
        state |= {"_evaluation": current, "z": current.conditional.draw(rng)}
        state |= marginal_state(self._target.coordinates, current.point, current.solver)
        return {"acceptance_rate": accepted / self.moves} if self.moves else {}

    def _move(self, current: Evaluation, state: State, rng: np.random.Generator) -> Evaluation:
        proposal, correction, after = self._pilot.proposal, 0.0, None
        if rng.random() < self._walk_share:
            # The step does not depend on where the chain is, so it is symmetric.
            frame = proposal.frames[rng.integers(len(proposal.frames))]
            if rng.random() < 0.5:
                # A plateau, where one term has no effect, runs along an axis.
                frame = np.diag(np.arange(len(frame)) == rng.integers(len(frame)))
            scale = math.exp(rng.uniform(*_WALK_SCALES))
            point = current.point + scale * frame @ rng.standard_normal(len(frame))
        else:
            if not state.get("_proposals"):
                points = proposal.draw(rng, _BATCH)
                state["_proposals"] = list(zip(points, proposal.log_density(points), strict=True))
            if state.get("_log_proposal") is None:
                state["_log_proposal"] = proposal.log_density(current.point[None])[0]
            point, after = state["_proposals"].pop()
            correction = state["_log_proposal"] - after
        found = self._pilot.checked(self._target(point))
        if found.log_density - current.log_density + correction > -rng.standard_exponential():
            current, state["_log_proposal"] = found, after
        return current


def marginal_state(coordinates: Coordinates, point: Array, solver: Solver) -> State:
    """Return the entries of a state at a point, with the solver's system as its cache."""
    values = coordinates.parameter_values(point)
    state: State = {"point": point, "precisions": np.exp(coordinates.log_precisions(point))}
    state |= {"parameters": np.array([*values.values()]), "_system": (values, solver.system)}
    return state
