"""One module for each parser.

Its `seeds()` yields the first inputs, and `check(data)` raises at a finding. Inputs have at most
MAX_INPUT_BYTES. The search is guided by the coverage of all the C and of the modules in COVERED.
"""
