"""Conjugate priors of rates and precisions: Gamma and Wishart."""

from typing import Any, Self

import numpy as np
from scipy import special, stats

from hiergibbs.conjugate.factored import covariance_root, split_precision, symmetric_matrix
from hiergibbs.conjugate.family import (
    Family,
    positive,
    scalar_data,
    vector,
    vector_data,
    whole,
)
from hiergibbs.conjugate.updates import log_gamma_integral, normal_precision_update
from hiergibbs.validation import number, one_of, real_array


class Gamma(Family):
    """A Poisson rate or a normal precision τ, with density ∝ τ^(shape-1) exp(-rate τ).

    The posterior is Gamma(shape + Σ y, rate + Σ exposure) for Poisson data, and
    Gamma(shape + n/2, rate + Σ (y - mean)²/2) for normal data.

    Parameters
    ----------
    shape, rate : float
        At least 0; the distribution is improper while either is 0.
    likelihood : {"poisson", "normal"}
        y ~ Poisson(τ · exposure), or y ~ N(mean, 1/τ).
    **known
        `exposure` (1 by default) or `mean` (0 by default): one number, or one for each datum.

    Examples
    --------
    >>> print(hg.conjugate.Gamma(1, 1).update([3, 6], exposure=2).mean().round(2))
    2.0
    """

    _shown = ("shape", "rate", "likelihood")

    def __init__(self, shape: float, rate: float, likelihood: str = "poisson", **known: Any):
        self.shape, self.rate = number(shape, "shape", 0), number(rate, "rate", 0)
        self.likelihood = one_of(likelihood, "likelihood", ("poisson", "normal"))
        self._setting(known)
        self._known = {name: real_array(value, name) for name, value in known.items()}

    @property
    def is_proper(self) -> bool:
        return self.shape > 0 and self.rate > 0

    def _setting(self, known: dict[str, Any]) -> Any:
        name = "exposure" if self.likelihood == "poisson" else "mean"
        for given in known:
            one_of(given, f"the keyword of likelihood={self.likelihood!r}", [name])
        if self.likelihood == "poisson":
            return positive(known.get(name, 1.0), name)
        return real_array(known.get(name, 0.0), name)

    def _observe(self, data: Any, **known: Any) -> tuple[Self, float]:
        if self.likelihood == "poisson":
            counts, exposure = scalar_data(data, exposure=self._setting(known))
            shape, rate = (
                self.shape + float(whole(counts, "data").sum()),
                self.rate + float(exposure.sum()),
            )
            constant = counts @ np.log(exposure) - special.gammaln(counts + 1).sum()
        else:
            values, mean = scalar_data(data, mean=self._setting(known))
            energy = np.sum((values - mean) ** 2)
            shape, rate = normal_precision_update(self.shape, self.rate, values.size, energy)
            constant = -0.5 * values.size * np.log(2 * np.pi)
        change = log_gamma_integral(shape, rate) - log_gamma_integral(self.shape, self.rate)
        return self._with(shape=float(shape), rate=float(rate)), constant + change

    def _predictive(self, **known: Any) -> Any:
        if self.likelihood == "poisson":
            return stats.nbinom(self.shape, self.rate / (self.rate + self._setting(known)))
        return stats.t(2 * self.shape, self._setting(known), np.sqrt(self.rate / self.shape))

    def _distribution(self) -> Any:
        return stats.gamma(self.shape, scale=1 / self.rate)


class Wishart(Family):
    """The precision matrix Λ of rows y ~ N(mean, Λ⁻¹) in d dimensions.

    The density is ∝ det(Λ)^((df-d-1)/2) exp(-tr(scale⁻¹ Λ)/2). The posterior adds the number
    of rows to `df` and Σ (y - mean)(y - mean)ᵀ to the inverse scale.

    Parameters
    ----------
    df : float
        At least 0; the distribution is improper while df ≤ d - 1.
    scale, inverse_scale : (d, d) array_like
        Give one. A singular `inverse_scale` is an improper limit.
    mean : array_like
        The known mean of the rows.

    Examples
    --------
    >>> hg.conjugate.Wishart(2, np.eye(2)).update([[1, 0], [0, 3]]).mean().diagonal().round(2)
    array([2. , 0.4])
    """

    _shown = ("df", "inverse_scale")

    def __init__(self, df: float, scale: Any = None, *, inverse_scale: Any = None, mean: Any = 0):
        self.df = number(df, "df", 0)
        if (scale is None) == (inverse_scale is None):
            raise ValueError("give exactly one of scale and inverse_scale")
        if scale is None:
            self.inverse_scale = symmetric_matrix(inverse_scale, "inverse_scale")
            covariance_root(self.inverse_scale, "inverse_scale")
        else:
            root = covariance_root(symmetric_matrix(scale, "scale"), "scale")
            if root.shape[1] < len(root):
                raise ValueError("scale must be positive definite; it is singular")
            inverse = np.linalg.inv(root)
            self.inverse_scale = inverse.T @ inverse
        self._known = {"mean": vector(mean, "mean", len(self.inverse_scale))}

    @property
    def is_proper(self) -> bool:
        flat = split_precision(self.inverse_scale, "inverse_scale")[1]
        return self.df > len(self.inverse_scale) - 1 and not flat.size

    def _log_integral(self) -> float:
        size = len(self.inverse_scale)
        log_determinant = np.linalg.slogdet(self.inverse_scale / 2)[1]
        return special.multigammaln(self.df / 2, size) - self.df / 2 * log_determinant

    def _observe(self, data: Any, mean: Any) -> tuple[Self, float]:
        size = len(self.inverse_scale)
        rows = vector_data(data, size) - vector(mean, "mean", size)
        after = self._with(df=self.df + len(rows), inverse_scale=self.inverse_scale + rows.T @ rows)
        change = after._log_integral() - self._log_integral() if self.is_proper else np.nan
        return after, change - 0.5 * rows.size * np.log(2 * np.pi)

    def _predictive(self, mean: Any) -> Any:
        size = len(self.inverse_scale)
        df = self.df - size + 1
        return stats.multivariate_t(vector(mean, "mean", size), self.inverse_scale / df, df=df)

    def _distribution(self) -> Any:
        return stats.wishart(self.df, np.linalg.inv(self.inverse_scale))
