"""Priors on x. Each owns its rank, null space and pseudo-determinant."""

from hiergibbs.priors.base import Prior
from hiergibbs.priors.flat import Flat
from hiergibbs.priors.gaussian import GaussianPrior
from hiergibbs.priors.gmrf import GMRF
from hiergibbs.priors.matern import Matern

__all__ = ["GMRF", "Flat", "GaussianPrior", "Matern", "Prior"]
