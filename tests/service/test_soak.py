"""The soak passes a few real faults, and fails when a trainer is at fault."""

import sys
import tempfile

import pytest
from click.testing import CliRunner

from benchmarks.soak import faults, processes, rounds
from benchmarks.soak.__main__ import main
from benchmarks.soak.faults import BROKER, KILL, PAUSE, SUPERVISOR, TRAINER, WORKER, Fault

PATCHED_TRAINER = """
import sys
import shardline as sl
from benchmarks.soak import trainer
trainer._SAVE_STEPS = 1
sl.Loader.load_state_dict = lambda loader, state: {}
trainer.main(*sys.argv[1:])
"""


@pytest.fixture
def soak(monkeypatch, tmp_path):
    """Runs one round with just these faults."""
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(rounds, "_LAST_BATCHES", 30)

    def run(service, pipeline, chosen):
        monkeypatch.setattr(faults, "draw", lambda *_: chosen)
        arguments = f"--service={service}", f"--pipeline={pipeline}", f"--faults={len(chosen)}"
        return CliRunner().invoke(main, arguments, catch_exceptions=False)

    return run


@pytest.mark.parametrize(
    ("service", "pipeline"), [("local", "late-stages"), ("tcp", "gzip-filter")]
)
def test_every_kind_of_process_is_struck_and_no_batch_changes(soak, tmp_path, service, pipeline):
    chosen = [Fault(WORKER, PAUSE, pause_s=0.3)]
    chosen += [Fault(role, KILL) for role in (WORKER, BROKER, SUPERVISOR, TRAINER)]
    result = soak(service, pipeline, chosen)
    assert result.exit_code == 0, result.output
    assert "After 5 faults" in result.stdout and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("resume", "message"),
    [("None", "differ from an undisturbed run's"), ("1 / 0", "The trainer has ended")],
)
def test_a_resume_that_starts_over_or_raises_fails_it(soak, monkeypatch, tmp_path, resume, message):
    command = [sys.executable, "-c", PATCHED_TRAINER.format(resume)]
    monkeypatch.setattr(processes, "trainer_command", lambda *words: [*command, *map(str, words)])
    # The second fault waits for a second batch, and by then a state is saved.
    result = soak("local", "plain", [Fault(WORKER, PAUSE), Fault(TRAINER, KILL)])
    assert result.exit_code == 1 and message in result.stderr, result.output
    (kept,) = tmp_path.iterdir()
    assert str(kept) in result.stderr and "SIGKILL to trainer" in (kept / processes.LOG).read_text()


def test_the_faults_follow_from_the_seed_and_reach_every_role():
    drawn = faults.draw(1000, "a")
    assert drawn == faults.draw(1000, "a") != faults.draw(1000, "b")
    kinds = {(fault.role, fault.signal) for fault in drawn}
    assert kinds >= {(role, signal) for role in faults.ROLES for signal in (KILL, PAUSE)}
    assert any(fault.pause_s > faults.WORKER_TIMEOUT for fault in drawn)
