"""Choosing the next measurements among candidate rows of A."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg

from hiergibbs.analysis.rows import common_error_bar, output_of
from hiergibbs.conjugate import MultivariateNormal
from hiergibbs.conjugate.family import positive, vector
from hiergibbs.errors import ImproperPosteriorError, UnsupportedModelError
from hiergibbs.marginal.quadrature import Quadrature, can_integrate
from hiergibbs.model import Model
from hiergibbs.model.observations import data_sets
from hiergibbs.operators.inputs import as_operator
from hiergibbs.operators.linear_map import DENSE_LIMIT
from hiergibbs.operators.metadata import Metadata, conformed, conformed_columns
from hiergibbs.solvers.dense import DenseSolver
from hiergibbs.validation import Array, one_of, whole_number

# Candidates × unknowns: 2 GiB for each of the two tables.
MAX_ENTRIES = 2**28
_MOST_CHOICES = 10**6


@dataclass(frozen=True, eq=False)
class Measurements:
    """The result of `choose_measurements`.

    Attributes
    ----------
    indices
        The chosen rows of the candidates, in order.
    information, variance_removed
        What each adds to those before it: expected information about x in nats, and the fall in
        the sum of the variances of x.
    sd
        The standard deviations of x once all are measured, whatever the values turn out to be.
    """

    indices: np.ndarray
    information: Array
    variance_removed: Array
    sd: Array


def choose_measurements(
    posterior: Model | MultivariateNormal,
    candidates: Any,
    count: int,
    *,
    criterion: str = "information",
    noise_sd: Any = None,
    repeats: bool = False,
) -> Measurements:
    """Choose rows a to measure next as y = aᵀx + N(0, σ²), the best one at a time.

    With C the covariance of x, a row gives the information ½ log(1 + aᵀCa/σ²) and removes the
    variance ‖Ca‖²/(σ² + aᵀCa). Each choice changes a square root of C by a rank-one update.

    Parameters
    ----------
    posterior : Model or conjugate.MultivariateNormal
        What is known now. A Gaussian `Model`, of at most 8000 unknowns, is taken at the posterior
        medians of its precisions and of one further parameter.
    candidates : array_like, sparse matrix or LinearOperator
        A row for each possible measurement, and a column for each entry of x.
    count : int
        At most 10⁶.
    criterion : {"information", "variance"}
    noise_sd : float or array_like, optional
        σ, for all candidates or for each. For a `Model` the default is that of its own data.
    repeats : bool
        Whether a row may be chosen more than once.

    Returns
    -------
    Measurements
        The chosen `indices`, the `information` and `variance_removed` of each, and the `sd` left.

    Examples
    --------
    >>> x = hg.conjugate.MultivariateNormal([0, 0, 0], covariance=[1, 9, 4])
    >>> hg.choose_measurements(x, np.eye(3), 2, noise_sd=1).indices
    array([1, 2])
    """
    one_of(criterion, "criterion", ("information", "variance"))
    data = Metadata.of_rows(candidates)
    if isinstance(posterior, Model):
        data, unit = output_of(posterior, candidates)[0], posterior.units[0][1]
        candidates = conformed_columns(candidates, posterior.x_metadata, unit, "candidates")
    noise_sd = conformed(noise_sd, data, "noise_sd", is_spread=True)
    candidates = as_operator(candidates, "candidates")
    if getattr(candidates, "parameters", None):
        raise ValueError("candidates must have no unknown parameter; fix it at its estimate")
    options, columns = candidates.shape
    if whole_number(count, "count", maximum=_MOST_CHOICES) > options and not repeats:
        raise ValueError(f"count must be at most the {options} candidates; got {count}")
    if options * columns > MAX_ENTRIES:
        raise UnsupportedModelError(
            f"{options} candidates × {columns} unknowns is past the limit of {MAX_ENTRIES} entries"
        )
    if isinstance(posterior, Model):
        root, own_sd = _model_root(posterior)
        if noise_sd is None:
            first, *others = data_sets(posterior)
            if others:
                raise ValueError("noise_sd is needed, since the model has several data sets")
            noise_sd = own_sd * common_error_bar(first, "noise_sd")
        shape = posterior.system.readout.shape
    elif isinstance(posterior, MultivariateNormal):
        if not posterior.is_proper:
            raise ImproperPosteriorError(
                "posterior is flat in some directions, where any row gives infinite information; "
                "update it with enough data first"
            )
        root, shape = posterior.factors.root, (posterior.size,)
    else:
        raise ValueError(
            f"posterior must be a Model or a conjugate.MultivariateNormal; got {posterior!r}"
        )
    if columns != len(root):
        raise ValueError(f"candidates must have {len(root)} columns; got shape {candidates.shape}")
    if noise_sd is None:
        raise ValueError("noise_sd is needed with a MultivariateNormal")
    if not root.size:
        raise ValueError("posterior has no variance left to remove")
    noise = vector(positive(noise_sd, "noise_sd"), "noise_sd", options)
    rows = np.ascontiguousarray(candidates @ root)
    rows /= noise[:, None]
    return _greedy(rows, np.array(root, order="C"), count, criterion, repeats, shape)


def _greedy(
    rows: Array, root: Array, count: int, criterion: str, repeats: bool, shape: tuple[int, ...]
) -> Measurements:
    """Choose among rows = candidates · root / σ, updating both in place."""
    indices, information, removed = np.empty(count, int), np.empty(count), np.empty(count)
    reach, largest = np.empty(0), 0.0  # ‖Ca‖²/σ² of each candidate, and the most it has been
    is_open = np.ones(len(rows), dtype=bool)
    for step in range(count):
        score = np.einsum("ij,ij->i", rows, rows)  # aᵀCa/σ²
        if criterion == "variance":
            # Updating `reach` subtracts, so it is computed afresh once it has lost digits.
            if not step or reach.max(where=is_open, initial=0) < 1e-8 * largest:
                cross = rows @ root.T
                reach = np.einsum("ij,ij->i", cross, cross)
                largest = reach.max(where=is_open, initial=0)
            score = reach / (1 + score)
        best = indices[step] = np.where(is_open, score, -np.inf).argmax()
        is_open[best] = repeats
        row = rows[best].copy()
        strength = row @ row
        shared, shift = rows @ row, root @ row
        information[step], removed[step] = np.log1p(strength) / 2, shift @ shift / (1 + strength)
        if criterion == "variance":
            along = shared / (1 + strength)
            reach += along * (along * (shift @ shift) - 2 * (rows @ (shift @ root)))
        # (I - factor · r rᵀ)² = I - r rᵀ / (1 + rᵀr)
        factor = 1 / (1 + strength + np.sqrt(1 + strength))
        for table, image in ((rows, shared), (root, shift)):
            linalg.blas.dger(-factor, row, image, a=table.T, overwrite_a=True)
    return Measurements(indices, information, removed, np.linalg.norm(root, axis=1).reshape(shape))


def _model_root(model: Model) -> tuple[Array, float]:
    """Return a root of the covariance of the reported x, and the noise's λ^-½."""
    system = model.system
    is_known = not (model.parameters or system.hyperpriors)
    if not (can_integrate(model) or (is_known and system.is_gaussian)):
        raise UnsupportedModelError(
            "choose_measurements needs a Gaussian model with at most two precisions and one "
            "parameter; fix the others (model.with_precisions), or pass a "
            "conjugate.MultivariateNormal with the covariance of the model's draws"
        )
    _check_size(system.size)
    precisions = np.array([term.precision for term in system.terms])
    if not is_known:
        quadrature = Quadrature(model)
        precisions = quadrature.sd_quantiles([0.5])[:, 0] ** -2
        if values := {k: v.item() for k, v in quadrature.parameter_quantiles([0.5]).items()}:
            system = quadrature.model.system_at(values)
            _check_size(system.size)
    factor: Any = DenseSolver(system).conditional(precisions)
    root = factor.scales[:, None] * linalg.lapack.dtrtri(factor.root)[0]
    return system.readout.linear(root.T).T, precisions[0] ** -0.5


def _check_size(size: int) -> None:
    if size > DENSE_LIMIT:
        raise UnsupportedModelError(
            f"choose_measurements holds a dense covariance, for at most {DENSE_LIMIT} unknowns; "
            f"got {size}"
        )
