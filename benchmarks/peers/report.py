"""The tables and the plot of the comparison."""

from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt

from benchmarks.harness import markdown_table, rounded
from benchmarks.peers.comparison import LEAN, OURS, PEERS

# By problem, then by sampler.
Records = dict[str, dict[str, dict[str, Any]]]

LABELS = {OURS: OURS, LEAN: "hiergibbs, keep_x=False"} | {
    key: peer.label for key, peer in PEERS.items()
}


def speed_up(
    records: dict[str, dict[str, Any]], ours: str = OURS, without: str | None = None
) -> float | None:
    """Return hiergibbs's rate over that of the best peer with the right posterior."""
    rates = {key: record["rate"] for key, record in records.items() if record["right"]}
    peers = [rates[key] for key in PEERS if key in rates and key != without]
    return rates[ours] / max(peers) if ours in rates and peers else None


def tables(results: Records) -> str:
    """Return the table of rates, and the table of the runs behind it."""
    corner = "Effective draws per second"
    rates = [
        {corner: label} | {name: _cell(records.get(key)) for name, records in results.items()}
        for key, label in LABELS.items()
        if any(key in records for records in results.values())
    ]
    for label, options in (
        ("Times the best peer", {}),
        ("The same with keep_x=False", {"ours": LEAN}),
        ("Times the best peer other than warmed-up NumPyro", {"without": "numpyro"}),
    ):
        rates.append(
            {corner: label} | {name: speed_up(r, **options) for name, r in results.items()}
        )
    runs = [
        {
            "Problem": name,
            "Sampler": LABELS[key] + (f" ({record['solver']})" if "solver" in record else ""),
            "Seconds": record["seconds"],
            "Effective draws": record["effective"],
            "λ": f"{record['noise_precision']:,.0f}",
            "δ": f"{record['prior_precision']:.1f}",
            "Posterior": "right" if record["right"] else "wrong",
        }
        for name, records in results.items()
        for key, record in records.items()
    ]
    return f"{markdown_table(rates)}\n\n{markdown_table(runs)}\n"


def _cell(record: dict[str, Any] | None) -> str | None:
    return record and (rounded(record["rate"]) if record["right"] else "wrong posterior")


def plot(results: Records, path: Path) -> None:
    """Save each sampler's rate on each problem, on a logarithmic axis."""
    figure, axis = plt.subplots(figsize=(8.5, 1.5 + 0.5 * len(results)), layout="constrained")
    for index, (key, label) in enumerate(LABELS.items()):
        points = [
            (records[key]["rate"], row)
            for row, records in enumerate(results.values())
            if key in records and records[key]["right"]
        ]
        if points:
            style = {"marker": "oX^vsdDP"[index], "color": f"C{index}", "alpha": 0.85}
            axis.scatter(
                *zip(*points, strict=True), s=130 if key == OURS else 45, label=label, **style
            )
    for row, records in enumerate(results.values()):
        if ratio := speed_up(records):
            at = max(records.get(key, records[OURS])["rate"] for key in (OURS, LEAN)), row
            axis.annotate(
                f"{ratio:,.0f}×",
                at,
                (10, 0),
                textcoords="offset points",
                va="center",
                weight="bold",
            )
    axis.set(xscale="log", xlabel="Effective draws per second, one core (×: over the best peer)")
    axis.set(yticks=range(len(results)), yticklabels=list(results), ylim=(len(results) - 0.5, -0.5))
    axis.margins(x=0.1)
    axis.grid(axis="y", color="0.9")
    axis.set_axisbelow(True)
    axis.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False, fontsize=9, handletextpad=0.2)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=130)
    plt.close(figure)
