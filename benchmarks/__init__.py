"""Shardline's benchmarks. docs/performance.md has their method and their figures.

`python -m benchmarks` times it beside other loaders. The modules `memory`, `remote`, `service`,
`recovery` and `broker` are commands too, as in `python -m benchmarks.memory`.

The harness runs in the project's environment, and starts each module of `programs` in a fresh
process. A peer's environment has neither Shardline nor the harness's libraries, so what a program
imports (`records`, `workloads`, `figures`, `process_tree`) needs only NumPy, Pillow and psutil.
"""
