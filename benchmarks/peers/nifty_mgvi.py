"""NIFTy.re's correlated field on a periodic image, by metric Gaussian variational inference."""

import time
from typing import Any

import jax
import jax.numpy as jnp
import nifty.re as jft
import numpy as np

ITERATIONS, SAMPLE_PAIRS, FINAL_PAIRS = 6, 2, 8


def restore(y: np.ndarray, transfer: np.ndarray, noise_sd: float) -> dict[str, Any]:
    """Return the mean and sd, told the noise level and the usual slope of a photograph."""
    jax.config.update("jax_enable_x64", True)
    start, maker = time.process_time(), jft.CorrelatedFieldMaker("x")
    maker.set_amplitude_total_offset(y.mean(), (0.1 * y.std(), 0.05 * y.std()))
    maker.add_fluctuations(
        y.shape,
        1 / y.shape[0],
        fluctuations=(y.std(), 0.1 * y.std()),
        loglogavgslope=(-2.7, 0.3),
        flexibility=(0.5, 0.2),
        non_parametric_kind="power",
    )
    field = maker.finalize()

    def blurred(position: Any) -> jax.Array:
        return jnp.fft.irfft2(transfer * jnp.fft.rfft2(field(position)), y.shape)

    likelihood = jft.Gaussian(y, noise_std_inv=lambda r: r / noise_sd).amend(
        jft.Model(blurred, domain=field.domain, init=field.init)
    )
    first, key = jax.random.split(jax.random.key(0))
    samples, _ = jft.optimize_kl(
        likelihood,
        0.1 * jft.Vector(likelihood.init(first)),
        key=key,
        n_total_iterations=ITERATIONS,
        n_samples=lambda k: SAMPLE_PAIRS if k < ITERATIONS - 1 else FINAL_PAIRS,
        sample_mode="linear_resample",
        draw_linear_kwargs={"cg_name": None, "cg_kwargs": {"absdelta": 1.0, "maxiter": 300}},
        kl_kwargs={
            "minimize_kwargs": {"absdelta": 1.0, "maxiter": 10, "cg_kwargs": {"maxiter": 100}}
        },
    )
    draws = np.array([field(sample) for sample in samples])
    return {"x_mean": draws.mean(0), "x_sd": draws.std(0), "seconds": time.process_time() - start}
