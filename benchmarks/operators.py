"""`ct64` as a bare LinearOperator, against CUQIpy."""

import argparse

from scipy.sparse.linalg import LinearOperator

from benchmarks.harness import markdown_table, use_one_core
from benchmarks.peers.comparison import PEERS, run_ours, run_peer
from benchmarks.problems import PROBLEMS

# Solves run to convergence, and the shortest that showed no bias in λ and δ.
CUQIPY_ITERATIONS = (500, 40)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=500, help="in each of 4 chains")
    parser.add_argument("--time-scale", type=float, default=1.0, help="multiplies CUQIpy's time")
    options = parser.parse_args()
    use_one_core()

    matrix = PROBLEMS["ct64"](0).A
    A = LinearOperator(matrix.shape, matrix.dot, matrix.T.tocsr().dot)
    records = {}
    for solver in ("iterative", "auto"):
        record, start = run_ours("ct64", options.draws, A, solver=solver)
        records[f'hiergibbs, `solver="{solver}"` (ran {record["solver"]})'] = record
    peers = {
        f"CUQIpy, `maxit={count}`": run_peer(
            PEERS["cuqipy"], "ct64", start | {"iterations": count}, options.time_scale
        )
        for count in CUQIPY_ITERATIONS
    }
    rows = [
        {
            "Sampler": label,
            "Effective draws per second": record["rate"],
            **{f"Times {name}": record["rate"] / peer["rate"] for name, peer in peers.items()},
            "Posterior": "right" if record["right"] else "wrong",
        }
        for label, record in (records | peers).items()
    ]
    print(markdown_table(rows))


if __name__ == "__main__":
    main()
