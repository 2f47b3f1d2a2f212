"""Q approximated by the priors in full plus the diagonal of the data, and factorised."""

from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np
from scipy import sparse

from hiergibbs.errors import ConditioningError
from hiergibbs.operators.conjugate_gradient import Map
from hiergibbs.operators.linear_map import gram_diagonal
from hiergibbs.priors.roots import pins
from hiergibbs.solvers.base import LocalWeights
from hiergibbs.solvers.cholesky.equations import NormalEquations
from hiergibbs.solvers.iterative.diagonal import RealBasis, probed_diagonal, summarised
from hiergibbs.system import System, Term
from hiergibbs.validation import Array


class FactoredPreconditioner:
    """For priors that no transform diagonalises, local scales, and very uneven data."""

    def __init__(self, system: System, null_space: Array, like: Self | None = None) -> None:
        """`like` lends its work, if it has the same data terms."""
        identity = sparse.eye_array(system.size, format="csr")
        data = (term for term in system.terms if term.is_data)
        self._data: list[Term] = like._data if like else [_as_diagonal(t, identity) for t in data]
        terms = [*self._data, *system.terms[len(self._data) :]]
        self._is_prior = np.array([not term.is_data for term in terms])
        # Pinning one unknown for each flat direction turns the priors' sum into a definite matrix
        # with the same inverse on vectors orthogonal to those directions.
        pinned = pins(null_space)[0]
        self._stiffness = np.array(
            [
                np.zeros(len(pinned)) if t.is_data else gram_diagonal(t.matrix, t.weights)[pinned]
                for t in terms
            ]
        )
        anchors = replace(terms[0], matrix=identity[pinned], weights=np.ones(len(pinned)))
        self._equations: NormalEquations = NormalEquations(
            replace(system, terms=(*terms, anchors)), like=like._equations if like else None
        )
        self.solve_seconds = 2 * self._equations.cost.solve_seconds
        self.factor_seconds = 2 * self._equations.cost.factor_seconds

    def inverses(self, precisions: Array, local: LocalWeights) -> tuple[Map, Map]:
        """Return an approximate inverse of Q, and the inverse of a lower bound on it."""
        typical = summarised(precisions, local, np.mean)
        of_priors = [
            w if is_prior else None for w, is_prior in zip(local, self._is_prior, strict=True)
        ]
        whole = np.append(np.where(self._is_prior, precisions, typical), 0)
        stiffness = typical @ self._stiffness
        return (
            self._inverse(whole, [*of_priors, None]),
            self._inverse(
                np.append(precisions * self._is_prior, 1),
                [*of_priors, np.where(stiffness, stiffness, 1)],
            ),
        )

    def _inverse(self, precisions: Array, local: LocalWeights) -> Map:
        factor = self._equations.factorize(precisions, local)
        if factor is None:
            raise ConditioningError(
                "the prior is too ill-conditioned for double precision; use fewer unknowns or a "
                "prior of lower order"
            )
        return partial(self._equations.solve, factor)


def _as_diagonal(term: Term, identity: sparse.csr_array) -> Term:
    weights, _ = probed_diagonal(term, RealBasis(identity.shape[0]))
    return replace(term, matrix=identity, weights=weights)
