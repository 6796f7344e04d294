"""Runs each fuzz target in a process of its own, and reports. Exits with 1 if any has a finding."""

import argparse
import os
import pkgutil
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import atheris

from . import targets

TARGETS = [module.name for module in pkgutil.iter_modules(targets.__path__)]
# One input that takes longer or more than this is a finding.
LIMITS = ["-timeout=20", "-malloc_limit_mb=256", "-rss_limit_mb=2048"]
ENVIRONMENT = {
    "LD_PRELOAD": os.path.join(atheris.path(), "asan_with_fuzzer.so"),
    "ASAN_OPTIONS": "detect_leaks=0:malloc_context_size=0",
    "PYTHONMALLOC": "malloc",  # so that ASan sees where each object ends
    "OPENBLAS_NUM_THREADS": "1",
}


def engine(target: str, arguments: list[str], log: Path) -> bool:
    """Whether libFuzzer, run with these arguments, found nothing."""
    command = [sys.executable, "-m", "fuzz.engine", target, *LIMITS, *arguments]
    with tempfile.TemporaryDirectory() as scratch, log.open("w") as file:
        environment = os.environ | ENVIRONMENT | {"TMPDIR": scratch, "XDG_CACHE_HOME": scratch}
        return subprocess.call(command, env=environment, stdout=file, stderr=file) == 0


def main() -> int:
    parser = argparse.ArgumentParser("make fuzz ARGS=", description=__doc__)
    parser.add_argument("targets", nargs="*", help=f"of {', '.join(TARGETS)}; by default all")
    parser.add_argument("--seconds", type=int, default=600, help="for each target")
    parser.add_argument("--seed", type=int, default=0, help="of the mutations; by default random")
    parser.add_argument(
        "--folder", type=Path, default="build/fuzz", help="keeps corpora, logs and findings"
    )
    parser.add_argument("--replay", metavar="FILE", help="check only this input, such as a finding")
    options = parser.parse_args()
    if unknown := set(options.targets) - set(TARGETS):
        parser.error(f"there is no target {unknown.pop()!r}. Choose from {', '.join(TARGETS)}.")
    if options.seconds < 1:
        parser.error("--seconds must be at least 1")

    failed = False
    for target in options.targets or TARGETS:
        folder = options.folder / target
        corpus, log = folder / "corpus", folder / "log"
        corpus.mkdir(parents=True, exist_ok=True)
        limits = [f"-max_total_time={options.seconds}", f"-artifact_prefix={folder}/"]
        inputs = options.replay or str(corpus)
        passed = engine(target, [*limits, f"-seed={options.seed}", inputs], log)
        text = log.read_text(errors="replace")
        if not passed:
            failed = True
            print(*text.splitlines()[-60:], f"{target}: FAILED, see {log}", sep="\n", flush=True)
        elif options.replay:
            print(f"{target}: {options.replay} passes")
        else:
            runs, edges, kept = re.findall(r"#(\d+)\s+DONE +cov: (\d+) .* corp: (\d+)", text)[0]
            print(f"{target}: {runs} runs, {edges} edges covered, {kept} inputs kept", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
