"""Run hiergibbs and its peers on the five problems, one core each, in about ten minutes."""

import argparse
import json
import sys
from pathlib import Path

from benchmarks.external import PeerUnavailableError
from benchmarks.harness import use_one_core
from benchmarks.peers.comparison import LEAN, OURS, PEERS, run_lean, run_ours, run_peer
from benchmarks.peers.report import plot, tables
from benchmarks.problems import PROBLEMS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", nargs="*", choices=PROBLEMS, default=list(PROBLEMS))
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--draws", type=int, default=1000, help="of hiergibbs, in each of 4 chains")
    parser.add_argument("--time-scale", type=float, default=1.0, help="multiplies the peers' time")
    parser.add_argument(
        "--output", type=Path, default=Path("build/peers"), help="gets .json and .md"
    )
    parser.add_argument("--plot", type=Path, default=Path("docs/images/peers.png"))
    parser.add_argument("--update", action="store_true", help="keep saved runs that are not redone")
    options = parser.parse_args()
    use_one_core()

    saved = options.output.with_suffix(".json")
    saved.parent.mkdir(parents=True, exist_ok=True)
    results = json.loads(saved.read_text()) if options.update and saved.exists() else {}

    def save(name, key, record):
        results.setdefault(name, {})[key] = record
        saved.write_text(json.dumps(results, indent=1))
        print(name, key, record, file=sys.stderr, flush=True)

    failed = False
    for name in options.problems:
        record, start = run_ours(name, options.draws)
        save(name, OURS, record)
        save(name, LEAN, run_lean(name, options.draws))
        failed |= not record["right"]
        for key in (key for key in options.peers if name in PEERS[key].seconds):
            try:
                save(name, key, run_peer(PEERS[key], name, start, options.time_scale))
            except RuntimeError as error:
                print(name, key, "did not run:", error, file=sys.stderr)
                failed |= not isinstance(error, PeerUnavailableError)

    print(report := tables(results))
    options.output.with_suffix(".md").write_text(report, encoding="utf-8")
    plot(results, options.plot)
    sys.exit(failed)


if __name__ == "__main__":
    main()
