"""Measurements of quality and speed. `docs/benchmarks.md` has the methods and the figures."""
