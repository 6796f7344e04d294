/* Checks that bytes are UTF-8, by the rules of Python's strict decoder. */
#pragma once
#include "bounds.h"

/* Writes the numbers of the strings that are not UTF-8, and returns how many there are. */
size_t find_bad_utf8(Strings strings, int64_t *bad);
