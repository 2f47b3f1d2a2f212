"""The failures and warnings that callers may want to tell apart."""


class ImproperPosteriorError(ValueError):
    """The posterior has infinite mass, so there is nothing to sample."""


class DegenerateDataError(ValueError):
    """The data hold nothing to infer from: all missing, or no variation to set a scale."""


class ConditioningError(ValueError):
    """Double precision cannot give the right posterior on this route."""


class UnsupportedModelError(ValueError):
    """The method or solver asked for cannot treat this model exactly, or within its size limit."""


class ConvergenceWarning(UserWarning):
    """The chains stopped before they met the convergence targets."""
