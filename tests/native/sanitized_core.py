"""Checks that the loaded core is one built with sanitizers. Only `make test-sanitizers` runs it."""

import subprocess
import sys

from support.sanitizers import require_instrumented

# A buffer that claims one byte more than its memory has.
OVERREAD = """
import ctypes, numpy
from shardline_loader.native import _core
memory = numpy.zeros(4096, "uint8")
_core.masked_crc((ctypes.c_char * 4097).from_address(memory.ctypes.data))
"""


def test_the_core_in_this_process_has_both_sanitizers_and_does_not_recover():
    require_instrumented(b"__asan_report_load8\0", b"__ubsan_handle_add_overflow_abort")


def test_a_read_past_a_buffer_ends_a_child_process():
    child = subprocess.run([sys.executable, "-c", OVERREAD], capture_output=True, text=True)
    assert child.returncode and "AddressSanitizer: heap-buffer-overflow" in child.stderr
