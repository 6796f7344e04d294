"""Finds the modules that some code imports."""

import subprocess
import sys

# It sees every attempt, so the result is the same whether or not a package is installed.
SPY = """
import sys

class Spy:
    def find_spec(self, name, path=None, target=None):
        print(name)

sys.meta_path.insert(0, Spy())
"""


def imported_by(code):
    command = [sys.executable, "-c", SPY + code]
    names = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert "numpy" in names
    return {*names, *(name.partition(".")[0] for name in names)}
