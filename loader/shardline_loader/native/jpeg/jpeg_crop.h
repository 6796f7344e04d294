/* Lossless cropping of a JPEG, so that a decoder works only on the part that is wanted.
 *
 * JPEG's terms: the *scan* is the Huffman-coded image data. It is a sequence of *MCUs* (minimum
 * coded units), each a small tile of the image made of 8x8 *blocks*. A block has one *DC*
 * coefficient, coded as a difference from the previous block's, and 63 *AC* coefficients. To
 * *unstuff* a scan is to remove the zero byte that follows each 0xFF in it. */
#pragma once
#include <stddef.h>
#include <stdint.h>

typedef struct {
    uint32_t left, top, width, height;
} Box;

/* The bytes of scratch that a JPEG of `size` bytes needs: twice that, and about 250 KB. */
size_t jpeg_scratch_size(size_t size);

/* Writes a JPEG of the MCUs that cover the box, sets where its top left pixel lies in the original,
 * and returns its size. Decoded at full scale, the box's pixels equal the original's.
 *
 * The whole scan is checked, wherever the box lies: damage before the box shifts its pixels, and
 * often shows only in where the scan ends. A box that is the whole image serves for that check
 * alone, and gives the original without the padding in its scan.
 *
 * Returns 0 if the caller should decode the whole image, and so report any damage: the image is
 * not 8-bit, sequential and Huffman coded in one scan; it is over 256 MiB, cut short or damaged;
 * the box is empty or not inside it; a smaller box would save no time; or `out` is too small. A
 * capacity of `size` holds any crop that is worth having.
 *
 * `scratch` is aligned as by malloc. It carries nothing from one call to the next. */
size_t crop_jpeg(const uint8_t *jpeg, size_t size, Box box, void *scratch, uint8_t *out,
                 size_t capacity, uint32_t *left, uint32_t *top);
