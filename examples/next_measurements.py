"""Tomography in batches: choose the rays, measure them, update, and repeat."""

import matplotlib.pyplot as plt
import numpy as np

import hiergibbs as hg

SIDE, NOISE, BATCH = 20, 0.1, 20
rng = np.random.default_rng(0)
u, v = np.indices((SIDE, SIDE)).reshape(2, -1) - (SIDE - 1) / 2
truth = np.exp(-((u - 3) ** 2 + (v + 3) ** 2) / 18) + 0.7 * np.exp(
    -((u + 4) ** 2 / 8 + (v - 3) ** 2 / 30)
)

# Each candidate sums the image along one line.
angles = np.linspace(0, np.pi, 36, endpoint=False)[:, None, None]
distances = u * np.cos(angles) + v * np.sin(angles) - np.arange(-13, 14)[:, None]
rays = np.maximum(1 - np.abs(distances), 0).reshape(-1, SIDE**2)
rays = rays[rays.sum(axis=1) > 4]


def measure(indices):
    return rays[indices], rays[indices] @ truth + rng.normal(0, NOISE, len(indices))


def best_rays(state):
    return hg.choose_measurements(state.model, rays, BATCH, criterion="variance").indices


def random_rays(state):
    return rng.choice(len(rays), BATCH, replace=False)


first = hg.Sequential(hg.Model(*measure(random_rays(None)), prior=hg.GMRF((SIDE, SIDE), order=2)))
figure, axes = plt.subplot_mosaic(
    [["truth"] * 2 + ["chosen"] * 2 + ["random"] * 2, ["error"] * 3 + ["noise"] * 3],
    figsize=(11, 7),
    layout="constrained",
)
images = {"truth": truth}
for name, choose in {"chosen": best_rays, "random": random_rays}.items():
    states = [first]
    for _ in range(4):
        states.append(states[-1].update(*measure(choose(states[-1]))))
    means = [state.estimate()["x_mean"].values.ravel() for state in states]
    errors = [np.sqrt(np.mean((mean - truth) ** 2)) for mean in means]
    history, images[name] = states[-1].history, means[-1]
    print(f"\n{name} rays: error {errors[-1]:.4f}\n{history[['data', 'noise_sd', 'prior_sd']]}")
    axes["error"].semilogy(history["data"], errors, "o-", label=f"{name} rays")
    axes["noise"].semilogy(history["data"], history["noise_sd"], "o-")
    axes["noise"].fill_between(
        history["data"], history["noise_sd_lower"], history["noise_sd_upper"], alpha=0.2
    )

for name, image in images.items():
    axes[name].imshow(image.reshape(SIDE, SIDE), vmin=0, vmax=1)
    axes[name].set(
        title=name if name == "truth" else f"{5 * BATCH} {name} rays", xticks=[], yticks=[]
    )
axes["error"].set(xlabel="rays", title="root mean square error")
axes["error"].legend(frameon=False)
axes["noise"].axhline(NOISE, color="black", linestyle=":")
axes["noise"].set(xlabel="rays", title="noise_sd, its 95% interval and the truth")
figure.savefig("next_measurements.png", dpi=110)
print("Saved next_measurements.png")
