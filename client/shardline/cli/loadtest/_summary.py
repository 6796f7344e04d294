"""Computes a load test's results from the clients' measurements and the jobs' delivery checks.

The field names of these classes are keys of the JSON output.
"""

from collections.abc import Sequence
from statistics import fmean

from msgspec import Struct

from ._delivery_check import Ledger
from ._messages import Tally
from ._settings import AFTER_STALL, BEFORE_STALL, STALL, TENTHS, Plan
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
    plan: Plan,
    tallies: Sequence[Tally],
    ledgers: Sequence[Ledger],
    errors: list[str],
    seconds: float,
) -> Summary:
    """Combines the measurements. `tallies` has one entry per client, and `ledgers` one per job.

    `seconds` is how long the timed part ran, which is less than the duration after an error.
    """
    clients = list(zip(plan.seats(), tallies, strict=True))
    jobs, steady_rates = [], []
    for job, ledger in enumerate(ledgers):
        rates = {seat: sum(tally.rows) / seconds for seat, tally in clients if seat.job == job}
        jobs.append(_job(list(rates.values()), ledger))
        steady_rates.append([rate for seat, rate in rates.items() if not seat.stalls])
    steady = [tally for seat, tally in clients if not seat.stalls]
    phases = (_rate(plan, steady, tenths) for tenths in (BEFORE_STALL, STALL, AFTER_STALL))
    waits = WaitHistogram.merged(tally.waits for tally in tallies)
    # A job without a finished epoch has not been checked, and so has not passed.
    passed = all(job.epochs and not (job.lost or job.repeated or job.corrupt) for job in jobs)
    return Summary(
        ok=passed and not errors,
        errors=errors,
        epochs=sum(job.epochs for job in jobs),
        checked=sum(ledger.rows for ledger in ledgers),
        lost=sum(job.lost for job in jobs),
        repeated=sum(job.repeated for job in jobs),
        corrupt=sum(job.corrupt for job in jobs),
        seconds=seconds,
        records_per_second=sum(job.records_per_second for job in jobs),
        batches_per_second=waits.count / seconds,
        records_per_second_by_tenth=[_rate(plan, tallies, [tenth]) for tenth in range(TENTHS)],
        wait=WaitSummary.of(waits),
        first_batch_wait=WaitSummary.of(
            WaitHistogram.merged(tally.first_waits for tally in tallies)
        ),
        wait_share=min(1.0, waits.total / (seconds * plan.clients)),
        fairness=Fairness(
            jobs=jain_index([fmean(rates) for rates in steady_rates if rates]),
            clients=jain_index([rate for rates in steady_rates for rate in rates]),
        ),
        stall=Stall(*phases) if plan.stalled and seconds == plan.duration else None,
        jobs=jobs,
    )


def _rate(plan: Plan, tallies: Sequence[Tally], tenths: Sequence[int]) -> float:
    rows = sum(tally.rows[tenth] for tally in tallies for tenth in tenths)
    return rows / (len(tenths) * plan.duration / TENTHS)


def _job(rates: list[float], ledger: Ledger) -> JobSummary:
    return JobSummary(
        records_per_second=sum(rates),
        records_per_second_by_rank=rates,
        epochs=ledger.epochs,
        lost=ledger.lost,
        repeated=ledger.repeated,
        corrupt=ledger.corrupt,
        first_bad_epoch=ledger.first_bad_epoch,
    )
