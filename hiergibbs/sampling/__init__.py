"""Chains, stopping and progress: the one loop that every sampler runs in."""

from hiergibbs.sampling.run import Options, run_sampler, sample

__all__ = ["Options", "run_sampler", "sample"]
