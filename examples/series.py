"""Readings at uneven, unsorted and repeated times: their level and their rate of change."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import hiergibbs as hg

rng = np.random.default_rng(0)
days = np.r_[rng.uniform(0, 40, 50), rng.uniform(55, 90, 30), [20.0] * 5]
height = 30 / (1 + np.exp((35 - days) / 8)) + rng.normal(0, 0.8, len(days))
dates = pd.Timestamp("2024-04-01") + pd.to_timedelta(days, "D")
readings = pd.Series(height, dates.rename("date"))

result = hg.sample(hg.Model(None, readings), seed=0)
growth = hg.derivative(result)
print(growth.isel(date=growth["derivative_mean"].argmax("date")))  # truly 0.94 a day, on 6 May

figure = plt.figure(figsize=(9, 6), layout="constrained")
level, rate = figure.subfigures(2)
hg.plot(result["estimate"].assign(y=result["observed_data"]["y"]), figure=level)
hg.plot(growth, figure=rate)
figure.savefig("series.png", dpi=120)
