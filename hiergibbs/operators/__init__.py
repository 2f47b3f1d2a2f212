"""Forward operators, and the structured matrices that solvers recognise."""

from hiergibbs.operators.abel import Abel
from hiergibbs.operators.blocks import Identity, SideBySide
from hiergibbs.operators.convolution import Convolution
from hiergibbs.operators.decay import Decay
from hiergibbs.operators.differences import GridDifferences, GridPenalty
from hiergibbs.operators.kronecker import Kronecker
from hiergibbs.operators.parametric import Parametric
from hiergibbs.operators.radon import Radon

__all__ = [
    "Abel",
    "Convolution",
    "Decay",
    "GridDifferences",
    "GridPenalty",
    "Identity",
    "Kronecker",
    "Parametric",
    "Radon",
    "SideBySide",
]
