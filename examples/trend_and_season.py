"""Split the weekly Mauna Loa CO₂ series, with its 59 gaps, into a trend and a yearly season."""

import matplotlib.pyplot as plt
import numpy as np
from statsmodels.datasets import co2

import hiergibbs as hg

series = co2.load_pandas().data["co2"].rename_axis("week")
years = (series.index - series.index[0].replace(month=1, day=1)).days.to_numpy() / 365.2425

# The season is a smooth closed curve through the year. It sums to zero, since the trend already
# has a free level: `steps` spans the curves that do, and `smooth` penalises their curvature.
weeks = np.eye(52)[(52 * (years % 1)).astype(int)]
steps = np.diff(np.eye(52), axis=1)
curvature = np.roll(steps, 1, axis=0) - 2 * steps + np.roll(steps, -1, axis=0)
smooth = hg.GaussianPrior(structure=curvature.T @ curvature)

model = hg.Model(
    None,
    series,
    prior=hg.GMRF(len(series), order=2),
    components={"season": hg.Component(weeks @ steps, smooth)},
)
result = hg.sample(model, seed=0)
posterior, estimate = result["posterior"], result["estimate"]
for name in ("noise_sd", "prior_sd", "season_prior_sd"):
    print(f"{name}: {np.median(posterior[name]):.3g} ppm")

season = posterior["season"].values.reshape(-1, 51) @ steps.T
trend = posterior["x"].values.reshape(-1, len(series))
growth = trend[:, 52:] - trend[:, :-52]

figure, (left, middle, right) = plt.subplots(1, 3, figsize=(14, 3.8), layout="constrained")
left.plot(series.index, series, ".", color="0.6", markersize=1.5, label="data")
left.plot(series.index, estimate["x_mean"], label="trend")
left.set(title="Trend", ylabel="CO₂ (ppm)")
left.legend(frameon=False, markerscale=5)
for axes, where, draws in [
    (middle, series.index[26:-26], growth),
    (right, np.arange(1, 53), season),
]:
    axes.fill_between(where, *np.quantile(draws, [0.025, 0.975], axis=0), alpha=0.3, linewidth=0)
    axes.plot(where, draws.mean(axis=0), linewidth=0.8)
middle.set(title="Rise of the trend in a year, with its 95% interval", ylabel="ppm")
right.set(title="Season", xlabel="week of the year", ylabel="ppm")
figure.savefig("trend_and_season.png", dpi=100)
print("Saved trend_and_season.png")
