"""PSFs from numbers and from beads, and what `deconvolve` makes of a PSF as users bring it."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import fft, ndimage, special

import hiergibbs as hg
from hiergibbs.operators.psf_checks import usable_psf

# Sampled finely enough for a spline to shift it.
WIDEFIELD = hg.psf.microscope((0.15, 0.07, 0.07), 1.4, 0.52, shape=(21, 41, 41))
RADII = np.hypot(*np.indices((15, 15)) - 7)
QUICK = {"draws": 5, "chains": 1, "seed": 0}


def recorded(psf, peak=4000, shift=0.0):
    rng = np.random.default_rng(0)
    bead = ndimage.shift(psf * peak / psf.max(), shift, order=5, mode="nearest").clip(0)
    return np.rint(rng.poisson(bead) + rng.normal(140, 3, psf.shape))


def centred_in(psf, shape):
    padded = np.pad(psf, [(n, n) for n in shape])
    starts = np.array(padded.shape) // 2 - np.array(shape) // 2
    return padded[tuple(map(slice, starts, starts + shape))]


def test_gaussian_is_scipys_filter():
    spike = np.pad([[1.0]], [(4, 4), (8, 8)])
    expected = ndimage.gaussian_filter(spike, (1, 2), mode="constant")
    assert_allclose(hg.psf.gaussian((1, 2)), expected)
    assert hg.psf.gaussian(1, 8).argmax() == 4


def test_moffat_is_astropys_model():
    from astropy.modeling.models import Moffat2D

    model = Moffat2D(gamma=2.2, alpha=3)
    expected = model(RADII, 0)
    assert_allclose(hg.psf.moffat(model.fwhm, 3, (15, 15)), expected / expected.sum())


def test_a_hyperprior_in_place_of_a_width():
    family = pickle.loads(pickle.dumps(hg.psf.moffat(hg.LogUniform(1, 3), hg.LogUniform(2, 5))))
    assert_allclose(family.at({"psf_fwhm": 2, "psf_beta": 3}), hg.psf.moffat(2, 3, (25, 25)))
    rng = np.random.default_rng(0)
    y = ndimage.gaussian_filter1d(rng.standard_normal(400).cumsum(), 2) + rng.normal(0, 0.02, 400)
    psf = hg.psf.gaussian(hg.LogUniform(1, 4), 21)
    result = hg.deconvolve(y, psf, "reflect", prior=hg.GMRF(400), draws=100, chains=1, seed=0)
    sigma = result["posterior"]["psf_sigma"]
    assert abs(sigma.mean() - 2) < 3 * sigma.std() < 0.5


def test_a_small_aperture_gives_the_airy_pattern_and_a_sinc_along_the_axis():
    na, step = 0.1, 0.1
    psf = hg.psf.microscope((4, step, step), na, 0.5, "air", (41, 1, 121))
    v = 2 * np.pi / 0.5 * na * step * np.arange(1, 61)
    assert_allclose(psf[20, 0, 61:] / psf.max(), (2 * special.j1(v) / v) ** 2, atol=3e-3)
    z = 4 * np.arange(-20, 21)
    assert_allclose(psf[:, 0, 60] / psf.max(), np.sinc(z * na**2 / (2 * 0.5)) ** 2, atol=3e-3)


def test_every_plane_of_a_widefield_psf_holds_the_same_light():
    planes = hg.psf.microscope(0.2, 1.4, 0.52, shape=(5, 121, 121)).sum(axis=(1, 2))
    assert_allclose(planes, 0.2, rtol=2e-3)


def test_a_confocal_psf_lies_between_its_closed_forms():
    optics, shape = ((0.2, 0.02, 0.02), 1.2), (7, 15, 15)
    emitted, excited = (hg.psf.microscope(*optics, colour, "water", shape) for colour in (0.6, 0.5))
    closed, wide = (
        hg.psf.microscope(*optics, 0.6, "water", shape, excitation=0.5, pinhole=p)
        for p in (0.02, 12)
    )
    product = emitted * excited / (emitted * excited).sum()
    assert_allclose(closed, product, atol=0.01 * product.max())
    assert_allclose(wide, excited, atol=0.01 * excited.max())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hg.psf.microscope(0.1, 1.4, 520), "in one unit"),
        (lambda: hg.psf.microscope(100, 1.4, 0.52), "in one unit"),
        (lambda: hg.psf.microscope(0.1, 1.4, 0.52, "water"), "below the immersion"),
        (lambda: hg.psf.microscope(0.1, 1.4, 0.52, "honey"), "immersion must be one of"),
        (lambda: hg.psf.microscope((1, 1), 1.4, 0.52, shape=(9, 9, 9)), "spacing must be"),
        (lambda: hg.psf.gaussian(0), "sigma must be a positive"),
        (lambda: hg.psf.gaussian((1, 2), 9), "one entry for each axis"),
        (lambda: hg.psf.gaussian(1e6), "size of the PSF"),
        (lambda: hg.psf.from_bead(recorded(RADII, peak=0)), "no bead"),
        (lambda: hg.psf.from_bead(np.ones((9, 9))), "no bead"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    ("psf", "shift"),
    [(hg.psf.gaussian(2, 60), -7.5), (hg.psf.gaussian(2, (40, 41)), (4.3, -6.5)), (WIDEFIELD, 0.4)],
)
def test_a_raw_bead_is_refused_and_from_bead_recovers_its_psf(psf, shift):
    crop = recorded(psf, shift=shift)
    for center in (None, 3):
        with pytest.raises(ValueError, match=r"psf\.from_bead"):
            hg.deconvolve(crop, crop / crop.sum(), center=center)
    crop.flat[1] = 60_000  # a hot pixel
    found = hg.psf.from_bead(crop)
    assert found.min() >= 0
    assert found.sum() == pytest.approx(1)
    assert_array_equal(usable_psf(found, None), found)
    # The halo at the border of the plane in focus cannot be told from background.
    focus = psf[len(psf) // 2] if psf.ndim == 3 else psf
    expected = (psf - focus[0].mean()).clip(0)
    photon_noise = psf.max() / np.sqrt(4000)
    assert_allclose(centred_in(found, psf.shape), expected / expected.sum(), atol=3 * photon_noise)


HONEST = {
    "box": np.ones((15, 15)),
    "disc": RADII < 7.5,
    "ring": abs(RADII - 5) < 1,
    "moffat": 9 * hg.psf.moffat(5, 1.5, (15, 15)),
    "lorentzian": 9 * hg.psf.moffat(5, 1, 21),
    "glare": 0.7 * hg.psf.gaussian(1, (15, 15)) + 0.3 / 225,
    "diagonal motion": np.eye(15),
    "motion from the middle": np.r_[np.zeros(7), np.ones(8)][None],
    "vibration": np.diff(np.arcsin(np.linspace(-1, 1, 22))),
    "double image": np.r_[1, np.zeros(7), 0.8],
    "asymmetric": np.array([0.5, 0.3, 0.2]),
    "slightly off centre": np.roll(hg.psf.gaussian(2), 2, 0),
    "even": hg.psf.gaussian(2, (16, 16)),
    "derivative": np.array([1.0, 0, -1]),
    "widefield": 1e4 * WIDEFIELD,
}


@pytest.mark.parametrize("name", HONEST)
def test_honest_psfs_pass_as_they_are(name):
    assert_array_equal(usable_psf(HONEST[name], None), HONEST[name])


@pytest.mark.parametrize(
    "psf",
    [
        hg.psf.gaussian(1, (5, 5)),
        hg.psf.gaussian((1, 3), (32, 31)),
        np.pad(RADII < 4, 3),
        np.pad(np.ones((1, 7)), 8),
        WIDEFIELD,
    ],
)
def test_fft_order_is_recognised(psf):
    assert_array_equal(usable_psf(fft.ifftshift(psf), None), psf)


def test_deconvolve_centres_a_psf_and_convolution_does_not():
    y, psf = np.random.default_rng(0).random(30).cumsum(), hg.psf.gaussian(1, 9)
    options = {"prior": hg.GMRF(30), "noise": hg.GaussianNoise(), **QUICK}
    centred, wrapped = (hg.deconvolve(y, p, **options) for p in (psf, fft.ifftshift(psf)))
    assert_array_equal(centred["estimate"]["x_mean"], wrapped["estimate"]["x_mean"])
    blur = hg.Convolution(fft.ifftshift(psf), 30, "zero")
    assert_allclose(blur @ y, ndimage.convolve(y, fft.ifftshift(psf), mode="constant"))


@pytest.mark.parametrize(
    "psf",
    [
        np.roll(hg.psf.gaussian(2, (64, 64)), (12, -20), (0, 1)),
        np.pad(hg.psf.gaussian(1), (0, 55)),
        np.exp(-np.arange(12) / 4),
        np.arange(60) * np.exp(-np.arange(60) / 6),
    ],
)
def test_a_psf_far_off_centre_needs_center(psf):
    with pytest.raises(ValueError, match="center="):
        hg.deconvolve(np.ones((64,) * psf.ndim), psf)
    assert_array_equal(usable_psf(psf, 0), psf)


def test_each_channel_may_have_its_own_psf():
    rng = np.random.default_rng(0)
    psfs = np.stack([hg.psf.gaussian(sigma, 15) for sigma in (0.7, 2)], axis=-1)
    y = rng.random((40, 2)).cumsum(axis=0)
    prior, noise = hg.GMRF(40, precision=4), hg.GaussianNoise(precision=100)
    options = {"prior": prior, "noise": noise, "draws": 400, "chains": 1, "seed": 0}
    estimate = hg.deconvolve(y, psfs, "reflect", channel_axis=1, **options)["estimate"]
    for k in range(2):
        exact = hg.estimate(
            hg.Model(hg.Convolution(psfs[:, k], 40, "reflect"), y[:, k], prior, noise)
        )
        assert (abs(estimate["x_mean"][:, k].values - exact["x_mean"]) < exact["x_sd"] / 4).all()
    with pytest.raises(ValueError, match="one PSF for each of 2 channels"):
        hg.deconvolve(y, np.ones((3, 3)), channel_axis=1)
