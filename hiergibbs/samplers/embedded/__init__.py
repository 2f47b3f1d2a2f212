"""The collapsed sampler of the embedded route."""

from hiergibbs.samplers.embedded.sampler import EmbeddedSampler

__all__ = ["EmbeddedSampler"]
