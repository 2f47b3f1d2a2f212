"""Questions put to a model: evidence, sensitivity, calibration and prediction."""

from hiergibbs.analysis.averaging import average
from hiergibbs.analysis.calibration import calibrate
from hiergibbs.analysis.comparison import compare
from hiergibbs.analysis.cross_validation import leave_one_out
from hiergibbs.analysis.marginal_likelihood import evidence
from hiergibbs.analysis.predictive import predict, with_groups
from hiergibbs.analysis.sensitivity import compare_hyperpriors

__all__ = [
    "average",
    "calibrate",
    "compare",
    "compare_hyperpriors",
    "evidence",
    "leave_one_out",
    "predict",
    "with_groups",
]
