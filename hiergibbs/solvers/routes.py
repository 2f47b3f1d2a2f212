"""Choosing the route with the least estimated work."""

from collections.abc import Callable
from importlib import import_module
from typing import TypeVar

from hiergibbs.errors import ConditioningError, UnsupportedModelError
from hiergibbs.solvers.base import Plan, Solver
from hiergibbs.system import System
from hiergibbs.validation import one_of

_DIRECT = ("spectral", "cholesky")
ROUTES = (*_DIRECT, "embedded", "iterative")

# The run that is priced. It ignores `draws`, so that a longer run begins as a shorter one does.
_EFFECTIVE_DRAWS = 1500
_GIBBS_SWEEPS = 20_000
_LAST_RESORT = 1.0  # seconds
_NOT_WORTH_PRICING = 0.05  # seconds; pricing the other routes would cost more than it could save

Built = TypeVar("Built")


def build_on_cheapest(
    system: System,
    solver: str,
    use: Callable[[Solver], Built],
    *,
    collapse: bool | None,
    draws: int = _EFFECTIVE_DRAWS,
) -> Built:
    """Return `use(solver)` for the cheapest solver that is accurate enough for it.

    `collapse` is True for routes that integrate z out, False to price Gibbs sweeps, and None for
    whichever of the two a route does better.
    """
    one_of(solver, "solver", ("auto", *ROUTES))
    unpriced = list(ROUTES) if solver == "auto" else [solver]
    offers: dict[str, tuple[float, Plan]] = {}
    refusals: dict[str, str] = {}
    failure = None
    while unpriced or offers:
        try:
            if unpriced and all(seconds > _NOT_WORTH_PRICING for seconds, _ in offers.values()):
                route = unpriced.pop(0)
                plan = import_module(f"hiergibbs.solvers.{route}").plan(system)
                offers[route] = _seconds(plan, route, system, collapse, draws), plan
            else:
                route = min(offers, key=lambda name: offers[name][0])
                _, plan = offers.pop(route)
                return use(plan.build())
        except UnsupportedModelError as refusal:
            refusals[route] = str(refusal)
        except ConditioningError as error:
            failure = error
            # Iterations cannot resolve what a factorisation could not, and take long to fail.
            unpriced = [name for name in unpriced if name in _DIRECT]
            offers = {name: offer for name, offer in offers.items() if name in _DIRECT}
            if route not in _DIRECT:
                # Where iterations fail, a factor needs QR and a long scan: tens of times its price.
                offers = {name: offer for name, offer in offers.items() if offer[0] < _LAST_RESORT}
            if plan.fallback:
                offers[route] = (
                    _seconds(plan.fallback, route, system, collapse, draws),
                    plan.fallback,
                )
    raise failure or UnsupportedModelError(_refusal_message(refusals))


def _seconds(plan: Plan, route: str, system: System, collapse: bool | None, draws: int) -> float:
    if plan.draw_seconds is not None and collapse is not False:
        return plan.setup_seconds + plan.collapse_seconds + draws * plan.draw_seconds
    if collapse:
        raise UnsupportedModelError("it cannot integrate x out of this model")
    # Without a log-determinant, local scales mix far more slowly.
    slowdown = 1 if system.is_gaussian or route in _DIRECT else 30
    return plan.setup_seconds + slowdown * _GIBBS_SWEEPS * plan.sweep_seconds


def _refusal_message(refusals: dict[str, str]) -> str:
    reasons = "; ".join(f"solver={route!r}: {reason}" for route, reason in refusals.items())
    return reasons if len(refusals) == 1 else f"no solver can take this model. {reasons}"
