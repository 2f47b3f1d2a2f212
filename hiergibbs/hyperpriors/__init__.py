"""Priors on precisions and other positive parameters."""

from hiergibbs.hyperpriors.arguments import as_positive_parameter, as_precision, check_proper
from hiergibbs.hyperpriors.base import Hyperprior, Precision
from hiergibbs.hyperpriors.gamma import Gamma, InverseGamma
from hiergibbs.hyperpriors.logarithmic import Jeffreys, LogNormal, LogUniform
from hiergibbs.hyperpriors.mixture import Mixture
from hiergibbs.hyperpriors.scale import PC, HalfCauchy, HalfNormal, HalfStudentT

__all__ = [
    "PC",
    "Gamma",
    "HalfCauchy",
    "HalfNormal",
    "HalfStudentT",
    "Hyperprior",
    "InverseGamma",
    "Jeffreys",
    "LogNormal",
    "LogUniform",
    "Mixture",
    "Precision",
    "as_positive_parameter",
    "as_precision",
    "check_proper",
]
