"""Conjugate priors of probabilities: Beta and Dirichlet."""

from typing import Any, Self

import numpy as np
from scipy import special, stats

from hiergibbs.conjugate.family import Family, scalar_data, vector_data, whole
from hiergibbs.validation import Array, number, one_of, real_array


class Beta(Family):
    """A probability of success p, with density ∝ p^(a-1) (1 - p)^(b-1).

    The posterior is Beta(a + successes, b + failures).

    Parameters
    ----------
    a, b : float
        At least 0; the distribution is improper while either is 0.
    likelihood : {"binomial", "geometric"}
        Each datum is the number of successes in `trials`, or the number of trials up to and
        including the first success, as in `scipy.stats.geom`.
    trials : int or array_like
        For binomial data: one number, or one for each datum.

    Examples
    --------
    >>> print(hg.conjugate.Beta(1, 1).update(7, trials=10).mean().round(3))
    0.667
    """

    _shown = ("a", "b", "likelihood")

    def __init__(self, a: float, b: float, likelihood: str = "binomial", *, trials: Any = 1):
        self.a, self.b = number(a, "a", 0), number(b, "b", 0)
        self.likelihood = one_of(likelihood, "likelihood", ("binomial", "geometric"))
        self._known = {"trials": whole(trials, "trials")}

    @property
    def is_proper(self) -> bool:
        return self.a > 0 and self.b > 0

    def _trials(self, trials: Any) -> Array:
        checked = whole(trials, "trials")
        if self.likelihood == "geometric" and (checked != 1).any():
            raise ValueError("trials is for binomial data; geometric data are numbers of trials")
        return checked

    def _observe(self, data: Any, trials: Any) -> tuple[Self, float]:
        values, trials = scalar_data(data, trials=self._trials(trials))
        if self.likelihood == "geometric":
            successes, failures = np.ones_like(values), whole(values, "data", 1) - 1
            constant = 0.0
        else:
            successes, failures = whole(values, "data"), trials - values
            if (failures < 0).any():
                worst = failures.argmin()
                raise ValueError(
                    f"data must not exceed trials; got {values[worst]:g} successes with "
                    f"trials={trials[worst]:g}"
                )
            constant = _log_multinomial(np.column_stack([successes, failures]))
        a, b = self.a + float(successes.sum()), self.b + float(failures.sum())
        change = special.betaln(a, b) - special.betaln(self.a, self.b) if self.is_proper else np.nan
        return self._with(a=a, b=b), constant + change

    def _predictive(self, trials: Any) -> Any:
        trials = self._trials(trials).astype(int)
        if self.likelihood == "geometric":
            return stats.betanbinom(1, self.a, self.b, loc=1)
        return stats.betabinom(trials, self.a, self.b)

    def _distribution(self) -> Any:
        return stats.beta(self.a, self.b)


class Dirichlet(Family):
    """The probabilities of categories, with density ∝ ∏ pᵢ^(αᵢ-1).

    The data are a vector of multinomial counts, or rows of them; the posterior is
    Dirichlet(α + counts). `predictive(trials=1)` is the distribution of new counts.

    Parameters
    ----------
    alpha : array_like
        A pseudocount of at least 0 for each category; improper while any is 0.

    Examples
    --------
    >>> hg.conjugate.Dirichlet([1, 1, 1]).update([0, 2, 5]).mean().round(2)
    array([0.1, 0.3, 0.6])
    """

    _shown = ("alpha",)

    def __init__(self, alpha: Any):
        self.alpha = real_array(alpha, "alpha")
        if self.alpha.ndim != 1 or self.alpha.size < 2 or (self.alpha < 0).any():
            raise ValueError(f"alpha must be two or more numbers of at least 0; got {alpha!r}")

    @property
    def is_proper(self) -> bool:
        return bool((self.alpha > 0).all())

    def _observe(self, data: Any) -> tuple[Self, float]:
        counts = whole(vector_data(data, self.alpha.size), "data")
        alpha = self.alpha + counts.sum(axis=0)
        change = _log_beta(alpha) - _log_beta(self.alpha) if self.is_proper else np.nan
        return self._with(alpha=alpha), _log_multinomial(counts) + change

    def _predictive(self, trials: int = 1) -> Any:
        return stats.dirichlet_multinomial(self.alpha, whole(trials, "trials", 1).astype(int))

    def _distribution(self) -> Any:
        return stats.dirichlet(self.alpha)


def _log_beta(alpha: Array) -> float:
    return special.gammaln(alpha).sum() - special.gammaln(alpha.sum())


def _log_multinomial(counts: Array) -> float:
    return special.gammaln(counts.sum(axis=1) + 1).sum() - special.gammaln(counts + 1).sum()
