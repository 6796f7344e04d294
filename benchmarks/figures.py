"""The measurements of timed runs, and the rates and ratios derived from them."""

from dataclasses import dataclass
from statistics import median


@dataclass(frozen=True)
class Figures:
    """One run's measurements. They cover the timed part after warm-up, unless noted otherwise."""

    records: int
    elapsed_s: float
    # Every process and the kernel, so that no loader can hide work in a helper.
    machine_cpu_s: float
    # All threads of the process that takes the batches.
    trainer_cpu_s: float
    # From the start of building the pipeline, after the imports.
    first_batch_s: float
    # The sum of each process's peak RSS since its start. Shared pages count in every process
    # that maps them and peaks need not coincide, so this errs against multi-process loaders.
    peak_rss_bytes: int
    version: str
    # The rate with a trainer that reads every value of its batches, if that was timed too.
    reading_records_per_s: float | None = None

    @property
    def records_per_s(self) -> float:
        return self.records / self.elapsed_s

    @property
    def cpu_us_per_record(self) -> float:
        return 1e6 * self.machine_cpu_s / self.records

    @property
    def trainer_share(self) -> float:
        # The kernel counts the machine's time in ticks, so it can fall just short of the trainer's.
        return self.trainer_cpu_s / max(self.machine_cpu_s, self.trainer_cpu_s)


@dataclass(frozen=True)
class Series:
    """One loader's runs on one workload, with all that is needed to read them on their own."""

    runs: list[Figures]
    # At each position, Shardline's run of the same round.
    paired: list[Figures]
    warm_up_s: float
    seconds: float
    machine: str

    @property
    def records_per_s(self) -> float:
        return median(run.records_per_s for run in self.runs)

    @property
    def leads(self) -> list[float]:
        """Shardline's rate over this loader's, in each round."""
        pairs = zip(self.paired, self.runs, strict=True)
        return [ours.records_per_s / theirs.records_per_s for ours, theirs in pairs]

    @property
    def reading_rates(self) -> list[tuple[float, float]]:
        """Shardline's and this loader's rate with the reading trainer, in the rounds with both."""
        return [
            (ours.reading_records_per_s, theirs.reading_records_per_s)
            for ours, theirs in zip(self.paired, self.runs, strict=True)
            if ours.reading_records_per_s and theirs.reading_records_per_s
        ]


# By workload, then by contender.
Results = dict[str, dict[str, Series]]
