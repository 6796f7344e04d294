/* Skips a scan's MCUs, or copies them to another scan. jpeg_crop.h explains the terms. Only each
 * block's DC coefficient is decoded. */
#pragma once
#include "jpeg_walk.h"

/* A scan that is being read, and each component's latest DC. */
typedef struct {
    Walk walk;
    int64_t dc[MAX_COMPONENTS];
} ScanReader;

/* Unstuffed bytes, of which `at` and `end` count bits. BITS_MARGIN more bytes must exist. */
typedef struct {
    uint8_t *bytes;
    size_t at, end;
    int64_t dc[MAX_COMPONENTS];
} ScanWriter;

/* False at an invalid code or at the end of the bits. */
bool skip_mcus(ScanReader *in, size_t count);

/* Appends one or more MCUs to `out`. False as for skip_mcus, or if they do not fit. */
bool copy_mcus(ScanReader *in, size_t count, ScanWriter *out);

/* Fills up the last byte, and returns the number of bytes. */
size_t finish_bits(ScanWriter *out);
