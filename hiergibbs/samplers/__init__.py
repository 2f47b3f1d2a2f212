"""Markov kernels: state and generator in, state and draws out."""
