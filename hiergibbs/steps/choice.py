"""Choosing the sampler for a model."""

from hiergibbs.errors import UnsupportedModelError
from hiergibbs.marginal.quadrature import Pool
from hiergibbs.model import Model
from hiergibbs.noise.likelihood import Likelihood
from hiergibbs.priors.wishart_line import has_windows
from hiergibbs.solvers.base import Capability, RatioSolver, Solver
from hiergibbs.solvers.planner import COLLAPSED, GIBBS, SAMPLING, build_on_cheapest
from hiergibbs.steps.base import Sampler
from hiergibbs.steps.collapsed import collapsed_sampler
from hiergibbs.validation import one_of

METHODS = ("auto", "collapsed", "gibbs", "hamiltonian")
_SWEEPS_PER_EFFECTIVE_DRAW = 6  # fitted to where the two break even on the slowest variable
_LARGEST_DENSE = 10_000  # unknowns
_SLOWEST_DENSE_SWEEP = 0.6  # seconds

# The other samplers are imported where they are needed, since each loads its own kernels.


def build_sampler(
    model: Model, method: str = "auto", solver: str = "auto", pool: Pool | None = None
) -> Sampler:
    """Return the sampler that `method` names, on the cheapest solver that `solver` allows.

    Models that differ only in y and in their hyperpriors may share a `pool`.
    """
    one_of(method, "method", METHODS)
    system = model.system
    if method == "collapsed" and not system.is_gaussian:
        raise UnsupportedModelError(
            "method='collapsed' needs x to be Gaussian given the precisions, which local scales "
            "and nonnegativity rule out; use method='auto'"
        )
    if any(isinstance(term.factor, Likelihood) for term in system.terms):
        if method == "gibbs" or solver != "auto":
            raise UnsupportedModelError(
                f"no conjugate sweep takes {model.noise!r}; leave out `method` and `solver`"
            )
        if method == "auto" and system.nonnegative is not None:
            from hiergibbs.steps.gibbs.counts import counts_sampler

            if sampler := counts_sampler(model):
                return sampler
        method = "hamiltonian"
    if method == "hamiltonian" and solver != "auto":
        raise ValueError(f"method='hamiltonian' uses no solver; leave out solver={solver!r}")
    if method == "hamiltonian" or (method == solver == "auto" and _prefers_hamiltonian(model)):
        from hiergibbs.steps.hamiltonian import hamiltonian_sampler

        return hamiltonian_sampler(model.stated_on_x())
    if has_windows(system):
        from hiergibbs.steps.gibbs import line_sampler

        return line_sampler(model, solver)
    if model.parameters and (method == "gibbs" or not system.is_gaussian):
        from hiergibbs.steps.gibbs import parameter_sampler

        return parameter_sampler(model, solver)
    if system.nonnegative is not None:
        from hiergibbs.steps.gibbs import estimated_cost

        if (seconds := estimated_cost(model)) > _SLOWEST_DENSE_SWEEP:
            raise UnsupportedModelError(
                f"nonnegative=True inverts a dense matrix in every sweep, which would take about "
                f"{seconds:.2g} s for {system.size} unknowns; leave `method` and `solver` to their "
                "defaults"
            )
    if model.parameters or (system.is_gaussian and not system.has_one_ratio):
        from hiergibbs.steps.marginal import marginal_sampler

        return marginal_sampler(model, method, solver, pool)
    workload = {"auto": SAMPLING, "collapsed": COLLAPSED, "gibbs": GIBBS}[method]
    return build_on_cheapest(system, workload, solver, lambda built: sampler_on(built, method))


def _prefers_hamiltonian(model: Model) -> bool:
    """Whether a trajectory is estimated to buy more than the conjugate sweeps of equal cost."""
    if not all(term.factor.has_energy for term in model.system.terms):
        return False
    if model.system.is_gaussian:
        # Point sources take from an image the structure that every fast solver needs.
        has_sources = len(model.shape) > 1 and model.operators_at({}).has_sources
        return has_sources or (model.system.size > _LARGEST_DENSE and _has_only_a_symbol(model))
    from hiergibbs.steps import gibbs, hamiltonian

    # On a line, a trajectory moves Wishart windows about as far as one sweep does.
    sweeps = 1 if has_windows(model.system) else _SWEEPS_PER_EFFECTIVE_DRAW
    seconds = gibbs.estimated_cost(model)
    if model.system.nonnegative is not None and seconds > _SLOWEST_DENSE_SWEEP:
        return True
    return hamiltonian.estimated_cost(model) < sweeps * seconds


def _has_only_a_symbol(model: Model) -> bool:
    """Whether an operator, such as `Radon`, suits the mass matrix but gives solvers no entries."""
    return any(
        part.input_grid
        and part.stored_entries() is None
        and part.periodic_symbol(part.input_grid) is not None
        for _, part in model.system.parts()
    )


def sampler_on(solver: Solver, method: str) -> Sampler:
    """Return the sampler of `solver.system`, collapsed if it can be and `method` allows."""
    if method != "gibbs" and solver.system.has_one_ratio:
        if isinstance(solver, RatioSolver):
            return collapsed_sampler(solver)
        if Capability.IMPUTATION in solver.capabilities:
            from hiergibbs.steps.imputation import imputation_sampler

            return imputation_sampler(solver)[0]
    from hiergibbs.steps.gibbs import gibbs_sampler

    return gibbs_sampler(solver)
