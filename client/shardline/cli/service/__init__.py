"""The commands that run or watch a service: `broker.py`, `worker.py` and `status.py`.

`_shared.py` has the options and logging of the first two. Their `--http` server is `_http.py`, and
its content `_health.py`. For `status`, `_overview.py` sums up the broker's report, `_bottleneck.py`
diagnoses it, and `_status_screen.py` formats it.
"""

from . import broker, status, worker

__all__ = ["broker", "status", "worker"]
