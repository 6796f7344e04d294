/* Packed runs of varints, as an Int64List holds them. */
#pragma once
#include "wire.h"

/* Stores the run's first `room` values in `out` and returns how many it holds, or -1 if it is
 * malformed. With no room the values are only counted, so an overlong one goes unnoticed. */
int64_t read_varints(Cursor run, int64_t *out, int64_t room);
