"""Distributions of the errors in the data."""

from hiergibbs.noise.gaussian import GaussianNoise

__all__ = ["GaussianNoise"]
