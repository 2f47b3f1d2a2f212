"""Closed-form posteriors, posteriors by quadrature, and the construction of priors."""

import lazy_loader

# Loaded on first use, so that samplers can import `updates` without paying for scipy.stats.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
