"""`shardline loadtest`: runs many real clients against one service, and checks every record.

The command writes numbered records, and starts client processes that read them as the ranks of one
or more training jobs. It times them, and checks that each job gets every record once per epoch.

- `command`, `_options`, `_settings`: the entry point, its options, and the settings made from them.
- `_run`: the main loop. It controls `_service` (the broker and workers), `_clients` (the client
  processes), `_faults` (kills, pauses and restarts) and `_side_jobs` (jobs that hang, crash or are
  slow, and the new ones that start beside those).
- `_trainer`, `_side_trainer`: the programs that clients and side jobs run. `_messages` is their
  protocol with the main process, and `_programs` starts and serves them.
- `_records`, `_delivery_check`: the test data, and the check for lost, repeated or corrupt records.
- `_statistics`, `_memory`, `_summary`, `_report`: the measurements, and their output.
"""

from . import command

__all__ = ["command"]
