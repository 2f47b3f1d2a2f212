"""Gibbs sampling: z, the precisions and any local scales, each given the others."""

from hiergibbs.samplers.gibbs.recipes import gibbs_sampler

__all__ = ["gibbs_sampler"]
