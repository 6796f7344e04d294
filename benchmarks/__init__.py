"""Shardline's benchmarks. docs/performance.md has the method and the results.

`python -m benchmarks` compares Shardline's speed with that of other loaders, called peers. The
modules `formats`, `scaling`, `latency`, `training`, `packing`, `robotics`, `memory`, `remote`,
`service`, `recovery`, `soak` and `broker` are commands too, as in `python -m benchmarks.memory`.
`tcp_service` is the service that `recovery` and `soak` break.

`workloads` and `records` define the data, and `contenders` and `pipelines` the loaders. `compare`
times them, and `report`, `chart` and `publish` present the results. `packing` has data of its own,
in `documents` and `document_shards`, and so has `robotics`, in `episodes` and `episode_shards`.

The harness runs in the project's environment, and starts each module of `programs` in a fresh
process. A peer's environment has neither Shardline nor the harness's libraries, so what a program
imports (`records`, `workloads`, `documents`, `episodes`, `figures`, `process_tree`) needs only
NumPy, Pillow and psutil.

The programs of `scaling` and `latency` also run on other releases of Shardline (see `releases`), so
they use only its public API and commands.
"""
