import numpy as np
import pytest
from scipy import signal
from skimage.data import camera

import hiergibbs as hg
from hiergibbs.solvers.cholesky.solver import CholeskySolver


def test_a_noise_free_image_is_refused_without_a_long_factorisation(monkeypatch):
    line = np.exp(-0.5 * (np.arange(-7, 8) / 2) ** 2)
    psf, scene = np.outer(line, line) / line.sum() ** 2, camera()[100:178, 200:278].astype(float)
    y = signal.fftconvolve(scene, psf, "valid")
    monkeypatch.setattr(CholeskySolver, "__init__", lambda *_: pytest.fail("factorised"))
    with pytest.raises(hg.ConditioningError, match="GaussianNoise"):
        hg.deconvolve(y, psf, prior=hg.GMRF(y.shape), noise=hg.GaussianNoise(), seed=0)

    noise = hg.GaussianNoise(precision=(1e-4 * y.std()) ** -2)
    x = hg.deconvolve(y, psf, prior=hg.GMRF(y.shape), noise=noise, draws=25, seed=0)["estimate"][
        "x_mean"
    ].values
    assert np.std(x - scene[7:-7, 7:-7]) < 0.5 * np.std(y - scene[7:-7, 7:-7])


def test_the_default_prior_leaves_all_of_an_unknown_blur_to_the_psf():
    y = np.random.default_rng(0).standard_normal((12, 12)).cumsum(0).cumsum(1)
    psf = hg.psf.gaussian(hg.LogUniform(0.5, 1), (5, 5))
    posterior = hg.deconvolve(y, psf, draws=2, chains=1, warmup=2, seed=0)["posterior"]
    assert "psf_sigma" in posterior
    assert "smoothness_length" not in posterior
