"""Small problems, and their evidence from the covariance of the data, by brute force."""

import numpy as np
from scipy import linalg, ndimage
from scipy.special import logsumexp

NOISE, PRIOR = 400.0, 25.0


def bell(width, taps=9):
    psf = np.exp(-0.5 * ((np.arange(taps) - taps // 2) / width) ** 2)
    return psf / psf.sum()


def blur_matrix(psf, size, mode="constant"):
    return ndimage.convolve1d(np.eye(size), psf, axis=0, mode=mode)


def structure(size, order):
    """Return L of a free random walk."""
    steps = np.diff(np.eye(size), order, axis=0)
    return steps.T @ steps


def blurred_walk(size=30, width=1.0, seed=0):
    """Return A, y and x for a random walk of precision PRIOR, with noise of precision NOISE."""
    rng = np.random.default_rng(seed)
    x = np.cumsum(rng.normal(0, PRIOR**-0.5, size))
    A = blur_matrix(bell(width), size)
    return A, A @ x + rng.normal(0, NOISE**-0.5, size), x


def log_likelihoods(y, noise_covariance, signal_covariance, u, w, flat=None):
    """Return log p(Kᵀy | eᵘ, eʷ) on the grid u × w, for orthonormal K blind to `flat`."""
    K = np.eye(len(y)) if flat is None else linalg.null_space(flat.T)
    noise = K.T @ noise_covariance @ K
    gains, vectors = linalg.eigh(K.T @ signal_covariance @ K, noise)
    levels = np.full((len(u), len(w)), -np.linalg.slogdet(2 * np.pi * noise)[1] / 2)
    for gain, score in zip(np.maximum(gains, 0), vectors.T @ K.T @ y, strict=True):
        variances = np.exp(-u)[:, None] + gain * np.exp(-w)
        levels -= (np.log(variances) + score**2 / variances) / 2
    return levels


def midpoints(low, high, count):
    return low + (high - low) * (np.arange(count) + 0.5) / count


def log_evidence(y, A, L, noise, prior, flat=None, noise_covariance=None, spans=None, count=300):
    """Integrate over the precisions, whose log densities in the logarithm are `noise`, `prior`."""
    u, w = (midpoints(*span, count) for span in spans or [(-10, 35), (-10, 35)])
    noise_covariance = np.eye(len(y)) if noise_covariance is None else noise_covariance
    levels = log_likelihoods(y, noise_covariance, A @ linalg.pinvh(L) @ A.T, u, w, flat)
    cell = np.log((u[1] - u[0]) * (w[1] - w[0]))
    return logsumexp(levels + noise(u)[:, None] + prior(w)) + cell
