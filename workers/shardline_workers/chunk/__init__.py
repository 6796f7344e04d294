"""The data that flows through a worker's pipeline. A chunk is one task's rows, held as columns.

- `rows.py`: `Chunk`, and `Records`, which tracks the rows' records and their errors.
- `stage.py`: `Op`, the interface of a pipeline stage.
- `varying_images.py`: columns whose images differ in size.
"""

from .rows import MAX_GROWTH, RECORD, Chunk, Records, TooLarge
from .stage import Op
from .varying_images import image_template, varying_image_column

__all__ = [
    "MAX_GROWTH",
    "RECORD",
    "Chunk",
    "Op",
    "Records",
    "TooLarge",
    "image_template",
    "varying_image_column",
]
