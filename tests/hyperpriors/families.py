"""One member of each family, beside its density of log τ written from SciPy's distributions."""

import numpy as np
from scipy import stats

import hiergibbs as hg
from hiergibbs.hyperpriors import as_precision


def on_power(distribution, power):
    """Return the log density of u when τ^power has the given distribution."""
    return lambda u: distribution.logpdf(np.exp(power * u)) + power * u + np.log(abs(power))


def mixed(first, second, weight):
    return lambda u: np.logaddexp(np.log(weight) + first(u), np.log1p(-weight) + second(u))


def families(centre):
    """Return {name: (hyperprior, reference)}, each informative near the precision `centre`."""
    sd = centre**-0.5
    gamma = on_power(stats.gamma(3, scale=centre / 3), 1)
    half_normal = on_power(stats.halfnorm(scale=sd / 2), -0.5)
    weibull = stats.weibull_min(2, scale=centre)
    return {
        "Gamma": (hg.Gamma(3, 3 / centre), gamma),
        "InverseGamma": (
            hg.InverseGamma(4, 2 / centre),
            on_power(stats.invgamma(4, scale=2 / centre), -1),
        ),
        "HalfCauchy": (hg.HalfCauchy(sd / 3), on_power(stats.halfcauchy(scale=sd / 3), -0.5)),
        "HalfNormal": (hg.HalfNormal(sd / 2), half_normal),
        "HalfStudentT": (
            hg.HalfStudentT(4, sd / 2),
            lambda u: np.log(2) + on_power(stats.t(4, scale=sd / 2), -0.5)(u),
        ),
        "PC": (hg.PC(sd, 0.05), on_power(stats.expon(scale=sd / np.log(20)), -0.5)),
        "LogNormal": (hg.LogNormal(np.log(centre), 0.4), stats.norm(np.log(centre), 0.4).logpdf),
        "LogUniform": (
            hg.LogUniform(centre / 2, 4 * centre),
            on_power(stats.loguniform(centre / 2, 4 * centre), 1),
        ),
        "Jeffreys": (
            hg.Jeffreys(centre / 1e3, centre),
            on_power(stats.loguniform(centre / 1e3, centre), 1),
        ),
        "GammaMixture": (
            hg.Mixture([hg.Gamma(3, 3 / centre), hg.Gamma(20, 5 / centre)], [1, 3]),
            mixed(gamma, on_power(stats.gamma(20, scale=centre / 5), 1), 0.25),
        ),
        "Mixture": (
            hg.Mixture([hg.HalfNormal(sd / 2), stats.gamma(3, scale=centre / 3)], [0.7, 0.3]),
            mixed(half_normal, gamma, 0.7),
        ),
        "scipy": (as_precision(weibull, "precision"), on_power(weibull, 1)),
    }


NAMES = list(families(1.0))
