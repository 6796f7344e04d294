"""Running the commands: in this process, as a real one, on a terminal, and as the manual shows."""

import fcntl
import json
import os
import pty
import re
import shlex
import struct
import subprocess
import sys
import termios
from contextlib import suppress
from pathlib import Path

from click.testing import CliRunner

from shardline.cli import main

MANUAL = (Path(__file__).parents[2] / "docs/command-line.md").read_text()
SERVICE_COMMANDS = {"broker", "worker", "status", "loadtest"}
HOSTILE = "\x1b[2J\x9b\x07\x7f\r\nnew\u202e"


def run(*arguments, code=0):
    # Without `color`, click would strip the escapes that the tests look for.
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False, color=True)
    assert result.exit_code == code, result.output
    assert result.output.replace("\n", "").isprintable()
    return result


def run_json(*arguments, code=0):
    """Each line's value, which must be strict JSON."""

    def refuse(constant):
        raise AssertionError(f"{constant} is no JSON")

    lines = run(*arguments, "--json", code=code).stdout.splitlines()
    return [json.loads(line, parse_constant=refuse) for line in lines]


def command(*arguments):
    return [sys.executable, "-m", "shardline", *map(str, arguments)]


def on_terminal(*arguments):
    return terminal_output(command(*arguments))


def terminal_output(program):
    """Its exit code, standard output, and what a terminal at its standard error is sent."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    with subprocess.Popen(program, stdout=subprocess.PIPE, stderr=theirs) as process:
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # the terminal's way to end
            while data := os.read(ours, 4096):
                shown += data
        os.close(ours)
        output = process.stdout.read()
    return process.returncode, output.decode(), shown.decode()


def dataset_of(printed):
    """Runs the code that a command has printed, and returns its variables."""
    variables = {}
    exec(printed[printed.index("import shardline") :], variables)
    return variables


def shown_in_manual(name):
    """The arguments of each example of this command, with its output if that is shown too."""
    examples = []
    for kind, block in re.findall(r"^```(sh|console)\n(.*?)^```", MANUAL, re.DOTALL | re.MULTILINE):
        lines, output = block.splitlines(), None
        if kind == "console":
            line, output = block.removeprefix("$ ").split("\n", 1)
            lines = [line]
        for line in lines:
            program, *arguments = shlex.split(line.partition(" | ")[0], comments=True)
            assert program == "shardline" and arguments[0] in main.commands
            if arguments[0] == name:
                examples.append((arguments, output))
    assert examples
    return examples


def write_idx(path, array, code=0x08, compress=bytes, count=None):
    shape = (count or len(array), *array.shape[1:])
    header = struct.pack(f">HBB{array.ndim}I", 0, code, array.ndim, *shape)
    path.write_bytes(compress(header + array.tobytes()))
    return path
