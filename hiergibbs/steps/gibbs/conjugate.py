"""The steps that run the conjugate sweep on a chain's state."""

from itertools import pairwise

import numpy as np

from hiergibbs.model import Model
from hiergibbs.operators.blocks import column_blocks
from hiergibbs.operators.linear_map import gram_diagonal, gram_trace
from hiergibbs.solvers.base import Capability, Solver
from hiergibbs.steps.base import Block, State, Step
from hiergibbs.steps.gibbs.operations import SolverOperations
from hiergibbs.steps.gibbs.sweep import Chain, Terms, Trace, draw_scales, run_sweeps
from hiergibbs.steps.sampler import as_block, current_system, heavy_tailed
from hiergibbs.system import System
from hiergibbs.validation import Array

# The Cholesky route turns to QR where forming Q would lose too much; other draws cannot.
_LARGEST_RATIO = 1e16
_LARGEST_PLAIN_RATIO = 1e12
# Past this Python's overhead does not show, and it uses BLAS for dense weighted terms.
_SLOWEST_COMPILED_SECONDS = 0.005


def ceilings(system: System, has_qr: bool = True) -> Array:
    """Return each term's bound on θ·wᵢ / λ, which keeps the data from being lost to rounding."""
    has_qr = has_qr and system.nonnegative is None
    data = system.terms[0]
    result = np.full(len(system.terms), np.inf)
    largest = _LARGEST_RATIO if has_qr else _LARGEST_PLAIN_RATIO
    for k, term in enumerate(system.terms):
        if term.is_data or (term.factor.is_gaussian and has_qr):
            continue
        balance = np.exp(system.log_ratio_centre)
        if len(system.terms) > 2:
            # Other components and data sets may be in other units.
            prior = gram_diagonal(term.matrix, term.weights)
            own = [block for span, block in column_blocks(data.matrix) if prior[span].any()]
            seen = sum(gram_trace(block, data.weights) for block in own)
            balance = seen / prior.sum() if seen > 0 else balance
        result[k] = largest * balance
    return result


def moving_terms(system: System) -> list[int]:
    """Return the terms whose precisions take steps; with a common scale free, one of two does."""
    unknown = [k for k, term in enumerate(system.terms) if term.name in system.hyperpriors]
    return unknown[1:] if len(unknown) == len(system.terms) < 3 else unknown


def describe(system: System, collapses: bool, bounds: Array | None = None) -> Terms:
    """Return the terms as a sweep reads them, with moves that integrate z out if it `collapses`."""
    moves = [(k, 0) for k in moving_terms(system)]
    for k, term in enumerate(system.terms):
        has_modes = term.factor.has_local_weights and not term.factor.is_log_concave
        # On a lattice with loops, a jump spans many rows and no single swap can move it.
        if has_modes and not term.is_data and len(term.weights) <= term.rank + 2:
            moves.append((k, 1))
    is_unknown = np.array([term.name in system.hyperpriors for term in system.terms])
    return Terms(
        system.size,
        np.array([term.rank for term in system.terms], float),
        is_unknown,
        np.cumsum([0, *(len(t.weights) * t.factor.has_local_weights for t in system.terms)]),
        ceilings(system) if bounds is None else bounds,
        np.array(moves if collapses else [], np.int64).reshape(-1, 2),
        bool(is_unknown.all()),
    )


def local_weights(system: System, state: State) -> list[Array | None]:
    """Return each term's local weights, or None for a Gaussian term."""
    return [state.get(f"{term.name}_weights") for term in system.terms]


def chain_of(system: System, state: State) -> Chain:
    """Return a copy of the state that a sweep may overwrite."""
    weights = local_weights(system, state)
    return Chain(
        np.array(state["precisions"], float),
        np.concatenate([np.empty(0), *(local for local in weights if local is not None)]),
        np.array([1.0 if local is None else local.max() for local in weights]),
        np.array(state.get("steps", np.ones(len(weights)))),
    )


class DrawScales(Step):
    """Given z, move each term's local weights and then its precision."""

    def __init__(self, solver: Solver, terms: Terms) -> None:
        self.solver, self.system, self.terms = solver, solver.system, terms
        spans = zip(self.system.terms, pairwise(terms.first), strict=True)
        self._spans = {f"{t.name}_weights": slice(*s) for t, s in spans if s[1] > s[0]}

    def __call__(self, state: State, rng: np.random.Generator) -> dict[str, float]:
        chain = chain_of(self.system, state)
        draw_scales(SolverOperations(self.solver, self.terms, state["z"]), self.terms, chain, rng)
        self._save(chain, state)
        return {}

    def _save(self, chain: Chain, state: State) -> None:
        state["precisions"] = chain.precisions
        state |= {name: chain.weights[span] for name, span in self._spans.items()}


class ConjugateSweep(DrawScales):
    """Make one of the moves in `terms` if there are any, draw z, and then the scales."""

    def __init__(self, solver: Solver, terms: Terms) -> None:
        super().__init__(solver, terms)
        self.requires = Capability.LOG_DETERMINANT if len(terms.moves) else Capability(0)
        self.is_compiled = False
        is_quick = self.system.is_gaussian or solver.sweep_seconds < _SLOWEST_COMPILED_SECONDS
        if is_quick and Capability.SPARSE_FACTOR in solver.capabilities:
            # Imported here, so that the other routes do not load this route's kernels.
            from hiergibbs.steps.gibbs.compiled import can_compile

            self.is_compiled = all(map(can_compile, self.system.terms))

    def start(self, state: State, rng: np.random.Generator) -> None:
        state["steps"] = np.minimum(0.5, 10 / np.sqrt(np.maximum(self.terms.ranks, 1)))

    def __call__(
        self, state: State, rng: np.random.Generator, repeats: int = 1
    ) -> dict[str, float]:
        return {name: mean for name, (mean,) in self._run(state, rng, 1, repeats)[1].items()}

    def draw_block(self, state: State, rng: np.random.Generator, count: int, repeats: int) -> Block:
        trace, stats = self._run(state, rng, count, repeats)
        rows = {name: trace.weights[:, span] for name, span in self._spans.items()}
        rows["precisions"] = trace.precisions
        return as_block(self.system, self.system.readout(trace.z), rows, stats)

    def _run(
        self, state: State, rng: np.random.Generator, count: int, repeats: int
    ) -> tuple[Trace, dict[str, Array]]:
        terms, collapses = self.terms, len(self.terms.moves) > 0
        reported = sum(len(term.weights) for term in heavy_tailed(self.system))
        widths = terms.size, len(terms.ranks), reported
        trace = Trace._make([*(np.empty((count, width)) for width in widths), np.zeros(count)])
        chain, finished = chain_of(self.system, state), False
        plan = trace, repeats, int(state["tuning"]), rng
        if self.is_compiled:
            from hiergibbs.steps.gibbs import compiled

            before = rng.bit_generator.state
            operations = compiled.operations_on(self.solver, 1 + collapses)  # type: ignore[arg-type]
            if not (finished := compiled.run_sweeps(operations, terms, chain, *plan)):
                rng.bit_generator.state, trace.acceptance[:] = before, 0
                chain = chain_of(self.system, state)
        if not finished:
            run_sweeps(SolverOperations(self.solver, terms), terms, chain, *plan)
        self._save(chain, state)
        state |= {"z": trace.z[-1].copy(), "steps": chain.steps}
        return trace, {"acceptance_rate": trace.acceptance} if collapses else {}


class SweepAtParameters(Step):
    """A plain sweep at the state's parameters, for a model that `keeps_data_terms`."""

    def __init__(self, model: Model, solver: Solver) -> None:
        self._model, self._solver, self._terms = model, solver, describe(model.system, False)

    def __call__(self, state: State, rng: np.random.Generator) -> dict[str, float]:
        solver = self._solver.for_priors(current_system(self._model, state))
        assert solver is not None
        return ConjugateSweep(solver, self._terms)(state, rng)
