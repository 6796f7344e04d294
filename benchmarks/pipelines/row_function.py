"""The Python function of the mnist-python workload. Every loader calls this very one, per row."""

from typing import Any

import numpy as np

_STEP = np.float32(1 / 255)


def scale_pixels(row: dict[str, Any]) -> dict[str, Any]:
    pixels = np.frombuffer(row["image_raw"], np.uint8)
    return {"image": pixels * _STEP - 0.5, "label": row["label"]}
