"""Computes a load test's results from the clients' measurements and the jobs' delivery checks.

The field names of these classes are keys of the JSON output.
"""

from collections.abc import Sequence
from statistics import fmean

from msgspec import Struct

from ._delivery_check import DeliveryCheck
from ._messages import ClientCounters
from ._settings import AFTER_STALL, BEFORE_STALL, STALL, TENTHS, Workload
from ._statistics import WaitHistogram, jain_index


class WaitSummary(Struct, frozen=True):
    """How long clients waited for their batches."""

    batches: int
    p50_seconds: float | None
    p99_seconds: float | None
    max_seconds: float

    @classmethod
    def of(cls, waits: WaitHistogram) -> "WaitSummary":
        return cls(waits.count, waits.percentile(50), waits.percentile(99), waits.longest)


class Fairness(Struct, frozen=True):
    """Jain's index of the rates of clients that did not stall. A job's rate is their mean."""

    jobs: float | None
    clients: float | None


class Stall(Struct, frozen=True):
    """Records per second of the other clients, before, during and after some clients stall."""

    before: float
    during: float
    after: float


class JobSummary(Struct, frozen=True):
    """One job's rates, and the result of its delivery check."""

    records_per_second: float
    records_per_second_by_rank: list[float]
    epochs: int
    lost: int
    repeated: int
    corrupt: int
    first_bad_epoch: int | None


class Summary(Struct, frozen=True, kw_only=True):
    """The results of all jobs. Rates and waits cover the timed part, and counts whole epochs."""

    ok: bool
    errors: list[str]
    epochs: int
    checked: int
    lost: int
    repeated: int
    corrupt: int
    seconds: float
    records_per_second: float
    batches_per_second: float
    records_per_second_by_tenth: list[float]
    wait: WaitSummary
    first_batch_wait: WaitSummary
    wait_share: float
    fairness: Fairness
    stall: Stall | None
    jobs: list[JobSummary]


def summarise(
    workload: Workload,
    all_counters: Sequence[ClientCounters],
    checks: Sequence[DeliveryCheck],
    errors: list[str],
    seconds: float,
) -> Summary:
    """Combines the measurements. `all_counters` has one entry per client, and `checks` one per job.

    `seconds` is how long the timed part ran, which is less than the duration after an error.
    """
    clients = list(zip(workload.client_roles(), all_counters, strict=True))
    jobs, steady_rates = [], []
    for job, check in enumerate(checks):
        rates = {
            client_role: sum(counters.rows) / seconds
            for client_role, counters in clients
            if client_role.job == job
        }
        jobs.append(_job(list(rates.values()), check))
        steady_rates.append([rate for client_role, rate in rates.items() if not client_role.stalls])
    steady = [counters for client_role, counters in clients if not client_role.stalls]
    phases = (_rate(workload, steady, tenths) for tenths in (BEFORE_STALL, STALL, AFTER_STALL))
    waits = WaitHistogram.merged(counters.waits for counters in all_counters)
    # A job without a finished epoch has not been checked, and so has not passed.
    passed = all(job.epochs and not (job.lost or job.repeated or job.corrupt) for job in jobs)
    return Summary(
        ok=passed and not errors,
        errors=errors,
        epochs=sum(job.epochs for job in jobs),
        checked=sum(check.rows for check in checks),
        lost=sum(job.lost for job in jobs),
        repeated=sum(job.repeated for job in jobs),
        corrupt=sum(job.corrupt for job in jobs),
        seconds=seconds,
        records_per_second=sum(job.records_per_second for job in jobs),
        batches_per_second=waits.count / seconds,
        records_per_second_by_tenth=[
            _rate(workload, all_counters, [tenth]) for tenth in range(TENTHS)
        ],
        wait=WaitSummary.of(waits),
        first_batch_wait=WaitSummary.of(
            WaitHistogram.merged(counters.first_waits for counters in all_counters)
        ),
        wait_share=min(1.0, waits.total / (seconds * workload.clients)),
        fairness=Fairness(
            jobs=jain_index([fmean(rates) for rates in steady_rates if rates]),
            clients=jain_index([rate for rates in steady_rates for rate in rates]),
        ),
        stall=Stall(*phases) if workload.stalled and seconds == workload.duration else None,
        jobs=jobs,
    )


def _rate(
    workload: Workload, all_counters: Sequence[ClientCounters], tenths: Sequence[int]
) -> float:
    rows = sum(counters.rows[tenth] for counters in all_counters for tenth in tenths)
    return rows / (len(tenths) * workload.duration / TENTHS)


def _job(rates: list[float], check: DeliveryCheck) -> JobSummary:
    return JobSummary(
        records_per_second=sum(rates),
        records_per_second_by_rank=rates,
        epochs=check.epochs,
        lost=check.lost,
        repeated=check.repeated,
        corrupt=check.corrupt,
        first_bad_epoch=check.first_bad_epoch,
    )
