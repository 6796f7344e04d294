"""The compiled core: plain C, under a thin binding that releases the GIL."""
