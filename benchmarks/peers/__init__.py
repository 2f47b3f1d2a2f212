"""Other samplers on the five problems; `python -m benchmarks.peers` runs them beside hiergibbs.

Each peer is a function `(name, seconds, **start)` that samples one problem for about that long and
returns `recorded(...)`. Its module imports without hiergibbs, so that it runs in its own
environment.
"""
