"""The command `python -m benchmarks.soak`: kills, pauses and restarts must change no batch.

A soak has one round for each pipeline on each kind of service. In a round, a trainer process logs a
fingerprint of every batch while faults strike. The log is then compared with a run in one process.

- `__main__`: the options, and the table of results.
- `pipelines`: the data, the loaders and the fingerprint.
- `faults`: the kinds of fault, and their seeded sequence.
- `trainer`: the trainer's program, which saves its state and resumes from it.
- `processes`: starts a round's processes, and finds and strikes them.
- `rounds`: runs one round, and judges it.
"""
