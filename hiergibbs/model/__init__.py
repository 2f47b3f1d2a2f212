"""A user's description of a problem, and its reduction to a `System`."""

from hiergibbs.model.component import Component
from hiergibbs.model.data import Data
from hiergibbs.model.model import Model, checked_model, hyperparameter_priors

__all__ = ["Component", "Data", "Model", "checked_model", "hyperparameter_priors"]
