"""The table of a hyperprior study in print, and its traces in ArviZ."""

import io
import pickle

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import hiergibbs as hg
from hiergibbs.analysis.tables import HyperpriorTable

NAME = "P(\N{GREEK SMALL LETTER SIGMA} > 1 m³) = 1% & a_b|$"
TABLE = HyperpriorTable(
    {
        "noise_precision": [1.1e16, 1e16],
        "noise_sd": [9.5312e-9, 1e-8],
        "noise_sd_lower": [9.5013e-9, 1e-8],
        "noise_sd_upper": [9.5688e-9, 1e-8],
        "length": [0.3432, 125.7],
        "length_lower": [0.05501, 0.00801],
        "length_upper": [23.39, 2.5e6],
        "effective_dof": [np.nan, np.nan],
        "log_evidence": [-635.783, np.nan],
        "prior_precision_weights": [np.nan, (0.251, 0.749)],
    },
    pd.Index(["default", NAME], name="hyperprior"),
)


def test_latex_has_as_many_digits_as_each_interval_needs_and_keeps_names_as_text():
    first, second = TABLE.to_latex().split("\\midrule\n")[1].splitlines()[:2]
    assert first.endswith(r"& 9.5312 (9.5013, 9.5688) & 0.34 (0.055, 23) & $-$635.8 & -- \\")
    assert r"P($\sigma$ $>$ 1 m$^{3}$) = 1\% \& a\_b$|$\$ & 10.0 &" in second
    assert second.endswith(r"126 (0.0080, 2.5$\times$10$^{6}$) & -- & 0.25, 0.75 \\")
    assert r"sd ($\times$10$^{-9}$)" in TABLE.to_latex()


def test_markdown_keeps_its_cells_and_follows_a_selection():
    lines = TABLE[["log_evidence"]].to_markdown().splitlines()
    assert [line.replace("\\|", "").count("|") for line in lines] == [3] * 4
    assert "Log evidence" in lines[0]
    assert "\N{MINUS SIGN}635.8 " in lines[2]


def test_the_numbers_stay_whole_in_csv_pickles_and_a_format_of_ones_own():
    read = pd.read_csv(io.StringIO(TABLE.to_csv()), index_col=0)
    pd.testing.assert_series_equal(read["noise_sd"], TABLE["noise_sd"])
    assert pickle.loads(pickle.dumps(TABLE)).to_latex() == TABLE.to_latex()
    assert "-635.783" in TABLE.to_latex(float_format="%.3f")


@pytest.mark.filterwarnings("ignore::FutureWarning:arviz_plots")
def test_arviz_overlays_traces_that_differ_in_their_variables():
    y = np.sin(np.arange(60) / 8) + np.random.default_rng(0).normal(0, 0.1, 60)
    choices = {"known noise": {"noise_precision": 100}, "default": {}}
    _, traces = hg.compare_hyperpriors(hg.Model(None, y), choices, return_traces=True)
    if hasattr(az, "plot_density"):
        az.plot_density(list(traces.values()), data_labels=list(traces))
    else:
        az.plot_dist(traces)
    drawn = {axes.get_title() for axes in plt.gcf().axes if axes.lines}
    plt.close("all")
    assert drawn == {"noise_sd", "prior_sd", "smoothness_length"}
