"""The terms of a `System`, and the default hyperpriors of their precisions."""

from collections.abc import Iterator, Mapping

import numpy as np

from hiergibbs.errors import DegenerateDataError
from hiergibbs.factor import Factor
from hiergibbs.hyperpriors import HalfCauchy, check_proper
from hiergibbs.model.design import Design
from hiergibbs.model.reduction import Reduction
from hiergibbs.noise import GaussianNoise
from hiergibbs.priors import Prior
from hiergibbs.system import System, Term


def data_terms(
    design: Design,
    reduction: Reduction,
    noises: Mapping[str, GaussianNoise],
    factors: Mapping[str, Factor],
) -> Iterator[Term]:
    """Yield the term of each data set."""
    data = zip(design.matrices, reduction.targets, design.weightings, strict=True)
    for (name, noise), (matrix, target, w) in zip(noises.items(), data, strict=True):
        assert noise.precision is not None
        yield Term(name, matrix, target, w.weights, w.count, noise.precision, True, factors[name])


def prior_terms(design: Design, priors: Mapping[str, Prior]) -> Iterator[Term]:
    """Yield the term of each prior that is not flat."""
    parts = zip(design.prior_matrices, design.parts, strict=True)
    for (name, prior), (root, part) in zip(priors.items(), parts, strict=True):
        if root is not None:
            assert prior.precision is not None
            zeros, ones = (np.broadcast_to(value, root.shape[:1]) for value in (0.0, 1.0))
            factor = part.penalty.factor or prior.factor
            yield Term(name, root, zeros, ones, part.penalty.rank, prior.precision, False, factor)


def default_hyperprior(name: str, scale: float) -> HalfCauchy:
    """Return the hyperprior of a term on the data's own scale."""
    if scale == 0:
        raise DegenerateDataError(
            f"the default hyperprior of {name}_precision takes its scale from the data, but y does "
            "not vary beyond the prior mean and what the prior leaves flat (it is constant, all "
            "zero or too short), or A is zero. Give that precision a value or a hyperprior"
        )
    if not 1e-150 < scale < 1e150:
        raise ValueError(
            f"{name}_sd is about {scale:.3g}, too far from 1 to square; change the units of y or A"
        )
    return HalfCauchy(scale)


def proper(system: System) -> System:
    """Return the system, unless a hyperprior makes its posterior improper."""
    for term in system.terms:
        name = f"{term.name}_precision"
        check_proper(
            term.precision, name, is_data=term.is_data, rank=term.rank, unknowns=system.size
        )
    return system
