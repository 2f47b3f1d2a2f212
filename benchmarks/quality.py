"""How close `deconvolve` comes to a known truth, beside Richardson-Lucy, TV and BM3D.

    python -m benchmarks.quality [section ...] [--beside] [--figure quality.png]

The column of each method is its PSNR in dB, and the other scores are those of hiergibbs. A star
means tuned by looking at the truth. BM3D is told the noise level, and Richardson-Lucy the floor
of counts. "GMRF" is `deconvolve` with the first-order prior and plain Gaussian noise. The answers
of these four are cached.
"""

import argparse
import hashlib
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import hiergibbs as hg
from benchmarks import restoration
from benchmarks.external import PeerUnavailableError, load, run_in
from benchmarks.harness import markdown_table
from benchmarks.peers import restorers
from benchmarks.restoration import PSFS, WIDTH, Case, blurred, interval_scores, psnr, scene

Answer = dict[str, Any]
OURS = "hiergibbs"
PEERS = {"gmrf": "GMRF", "rl": "Richardson-Lucy*", "tv": "TV*", "bm3d": "BM3D"}
PLAIN = "clean, `GaussianNoise()`"  # shows what the automatic choice of noise costs


def photographs(boundary: str) -> dict[str, Case]:
    return {
        ", ".join(map(str, recipe)): restoration.photograph(index, boundary)
        for index, recipe in enumerate(restoration.PHOTOGRAPHS)
    }


def denoising() -> dict[str, Case]:
    return {
        f"{name}, none, {sd}": blurred(scene(name), PSFS["none"], sd, 0, "periodic")
        for name, sd in (("camera", 0.04), ("brick", 0.02))
    }


def lines() -> dict[str, Case]:
    return {
        f"{name}, {label}, {sd}": restoration.line(name, width, sd)
        for name in ("steps", "peaks", "chirp", "wave")
        for label, width, sd in (("gauss", 3, 0.03), ("none", 0, 0.1))
    }


def unknown_widths() -> dict[str, Case]:
    return {
        f"{name}, gauss, 0.01": blurred(scene(name), PSFS["gauss"], 0.01, seed, "periodic")
        for seed, name in enumerate(("camera", "astronaut", "coffee", "chelsea"))
    }


def spoiled() -> dict[str, Case]:
    frame = partial(restoration.spoiled, scene("camera")[20:162, 60:202], PSFS["gauss"])
    kinds = {kind: frame(kind) for kind in restoration.SPOILED}
    return {"clean": frame("clean"), PLAIN: frame("clean")} | kinds


def photons() -> dict[str, Case]:
    names = ("filaments", "galaxies", "dim", "very dim", "stars")
    return {name: restoration.photons(name) for name in names}


# The cases, and the peers that can take them. BM3D needs a periodic image and white noise.
SECTIONS: dict[str, tuple[Callable[[], dict[str, Case]], tuple[str, ...]]] = {
    "photographs": (partial(photographs, "periodic"), tuple(PEERS)),
    "open": (partial(photographs, "open"), ("gmrf", "rl", "tv")),
    "denoising": (denoising, ("gmrf", "tv", "bm3d")),
    "lines": (lines, ("gmrf", "tv")),
    "width": (unknown_widths, ("gmrf",)),
    "spoiled": (spoiled, ("gmrf", "rl", "tv")),
    "photons": (photons, ("gmrf", "rl")),
    "tuning": (restoration.tuning, tuple(PEERS)),
}


def deconvolved(section: str, case: Case, **options: Any) -> Answer:
    """Return the estimate, with how the run ended, its warnings and its processor time."""
    psf = case.psf
    if section == "width":
        psf = hg.Parametric(restoration.gaussian, width=hg.LogUniform(0.5, 4))
    start = time.process_time()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        result = hg.deconvolve(case.data, psf, case.boundary, seed=0, progress=False, **options)
    answer = {name: values.values for name, values in result["estimate"].data_vars.items()}
    if section == "width":
        answer["width"] = float(result["posterior"]["width"].median())
    answer["noise"] = result.attrs.get("noise", "")
    notes = [result.attrs["outcome"], *sorted({warning.category.__name__ for warning in caught})]
    return answer | {"outcome": ", ".join(notes), "seconds": time.process_time() - start}


def peer_answer(peer: str, section: str, case: Case, cache: Path) -> Answer:
    """Return a peer's answer, which is computed once for the same data."""
    key = repr((section == "width", case.boundary)).encode() + case.data.tobytes()
    key += repr(case.background).encode() if case.background else b""
    path = cache / f"{peer}-{hashlib.sha256(key).hexdigest()[:16]}.npz"
    if not path.exists():
        if peer == "gmrf":
            plain = {"prior": hg.GMRF(case.data.shape), "noise": hg.GaussianNoise()}
            answer = deconvolved(section, case, keep_x=False, **plain)
        elif peer == "bm3d":
            given = {"y": case.data, "psf": case.psf, "noise_sd": case.noise_sd}
            answer = run_in("peers", "benchmarks.peers.restorers:bm3d", **given)
        else:
            answer = {"rl": restorers.richardson_lucy, "tv": restorers.total_variation}[peer](case)
        cache.mkdir(parents=True, exist_ok=True)
        np.savez(path, **answer)
    return load(path)


def answers_to(section: str, name: str, case: Case, options: Any) -> dict[str, Answer]:
    """Return the answer of each method that was asked for and takes the case."""
    answers = {}
    for peer in (peer for peer in SECTIONS[section][1] if peer in options.beside):
        if peer == "bm3d" and case.boundary == "open":
            continue
        try:
            answers[PEERS[peer]] = peer_answer(peer, section, case, options.cache)
        except (PeerUnavailableError, ValueError) as error:
            print(f"{PEERS[peer]} left out on {name}: {error}", file=sys.stderr)
    if not options.peers_only:
        given = {"draws": options.draws, "chains": options.chains}
        if section == "photons":
            given["noise"] = hg.PoissonNoise()
        if name == PLAIN:
            given["noise"] = hg.GaussianNoise()
        try:
            answers[OURS] = deconvolved(section, case, **given)
        except ValueError as error:
            print(f"{OURS} refused {name}: {error}", file=sys.stderr)
    return answers


def scored(section: str, case: Case, answers: dict[str, Answer]) -> dict[str, Any]:
    """Return the cells of one row."""
    row: dict[str, Any] = {"Data": psnr(case, case.data)}
    row |= {method: psnr(case, answer["x_mean"]) for method, answer in answers.items()}
    if first_order := answers.get("GMRF"):
        row["GMRF's interval score"] = interval_scores(
            case, first_order["x_lower"], first_order["x_upper"]
        )["Interval score"]
        if section == "width":
            row["GMRF's width / true"] = first_order["width"] / WIDTH
    if not (ours := answers.get(OURS)):
        return row
    row |= interval_scores(case, ours["x_lower"], ours["x_upper"])
    if case.noise_sd:
        row["Noise / true"] = float(ours["noise_sd_median"]) / case.noise_sd
    if section == "width":
        row["Width / true"] = ours["width"] / WIDTH
    if section == "photons":
        recorded = case.data.sum()
        row["Total less recorded, in sd"] = (ours["x_mean"].sum() - recorded) / recorded**0.5
        row["Least x_mean"] = float(ours["x_mean"].min())
    return row | {
        "Noise": ours["noise"],
        "Outcome": ours["outcome"],
        "CPU seconds": ours["seconds"],
    }


def run_section(section: str, options: Any, pictures: list[dict[str, np.ndarray]]) -> str:
    """Return the table of a section, and add its first images to the pictures."""
    rows, clean = [], None
    for index, (name, case) in enumerate(SECTIONS[section][0]().items()):
        if options.cases and index not in options.cases:
            continue
        case = case.cropped(options.side) if options.side else case
        answers = answers_to(section, name, case, options)
        row = {section.capitalize(): name} | scored(section, case, answers)
        if OURS not in answers and not options.peers_only:
            row["Outcome"] = "refused"
        if OURS in answers:
            clean = answers[OURS]["x_mean"] if name == "clean" else clean
            if clean is not None:  # over the points that count in this case
                row["dB over clean"] = row[OURS] - psnr(case, clean)
            if case.data.ndim == 2 and len(rows) < options.pictures:
                pictures.append(panels(case, answers))
        print(markdown_table([formatted(row)]), file=sys.stderr, flush=True)
        rows.append((row, case))
    table = [row for row, _ in rows]
    if section in ("photographs", "open", "tuning"):
        table.append({section.capitalize(): "mean of the blurred"} | means(rows))
    return markdown_table([formatted(row) for row in table])


def means(rows: list[tuple[dict[str, Any], Case]]) -> dict[str, float]:
    """Return the mean of each score that every blurred case has."""
    chosen = [row for row, case in rows if case.psf.size > 1] or [{}]
    complete = [key for key in chosen[0] if all(isinstance(r.get(key), float) for r in chosen)]
    return {key: float(np.mean([row[key] for row in chosen])) for key in complete}


def formatted(row: dict[str, Any]) -> dict[str, Any]:
    """Give decibels two decimals and ratios three."""
    digits = dict.fromkeys(["Data", OURS, *PEERS.values(), "dB over clean"], 2)
    digits |= {key: 3 for key in row if key.endswith("/ true")}
    return row | {key: f"{row[key]:.{count}f}" for key, count in digits.items() if key in row}


def panels(case: Case, answers: dict[str, Answer]) -> dict[str, np.ndarray]:
    """Return the images of one case, with BM3D or else the best other method."""
    others = sorted(set(answers) - {OURS}, key=lambda name: psnr(case, answers[name]["x_mean"]))
    shown = ["BM3D"] if "BM3D" in others else others[-1:]
    images = {"data": case.data} | {name: answers[name]["x_mean"] for name in shown}
    images["x_mean"] = answers[OURS]["x_mean"]
    titled = {f"{name}, {psnr(case, image):.1f} dB": image for name, image in images.items()}
    return {"truth": case.truth, **titled, "x_sd": answers[OURS]["x_sd"]}


def save_figure(pictures: list[dict[str, np.ndarray]], path: Path) -> None:
    from matplotlib.figure import Figure

    shape = len(pictures), max(map(len, pictures))
    figure = Figure((2.4 * shape[1], 2.55 * shape[0]), layout="constrained")
    for row, images in zip(figure.subplots(*shape, squeeze=False), pictures, strict=True):
        for axes in row:
            axes.set_axis_off()
        for axes, (title, image) in zip(row, images.items(), strict=False):
            scale, colours = (image, "magma") if title == "x_sd" else (images["truth"], "gray")
            axes.imshow(image, colours, vmin=0, vmax=np.quantile(scale, 0.999))
            axes.set_title(title, fontsize=10)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sections", nargs="*", help=f"of {', '.join(SECTIONS)}; by default all")
    parser.add_argument("--cases", type=int, nargs="+", help="by row, from 0")
    parser.add_argument("--beside", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--peers-only", action="store_true", help="only fill the cache")
    parser.add_argument("--cache", type=Path, default=Path("build/quality"))
    parser.add_argument("--figure", type=Path, default=Path("build/quality.png"))
    parser.add_argument("--pictures", type=int, default=3, help="cases drawn from each section")
    parser.add_argument("--side", type=int, help="crop the data, for a quick trial")
    parser.add_argument("--draws", type=int, help="in each chain, for a quick trial")
    parser.add_argument("--chains", type=int, default=4)
    options = parser.parse_args()
    if not set(options.sections) <= set(SECTIONS):
        parser.error(f"sections must be among {', '.join(SECTIONS)}")
    pictures: list[dict[str, np.ndarray]] = []
    for section in options.sections or SECTIONS:
        print(run_section(section, options, pictures), end="\n\n", flush=True)
    if pictures:
        save_figure(pictures, options.figure)


if __name__ == "__main__":
    main()
