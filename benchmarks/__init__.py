"""Shardline's benchmarks: `python -m benchmarks` for speed, `python -m benchmarks.memory` for RSS.

The harness runs in the project's environment, and starts each module of `programs` in a fresh
process. A peer's environment has neither Shardline nor the harness's libraries, so what a program
imports (`records`, `workloads`, `figures`, `process_tree`) needs only NumPy, Pillow and psutil.
"""
