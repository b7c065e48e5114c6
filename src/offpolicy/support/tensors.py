"""Tensors and arrays of any library, as NumPy."""

from typing import Any

import numpy as np

from offpolicy.support.arrays import Array


def to_numpy(values: Any) -> Array:
    """Any tensor, array or list, copied only where it must be.

    A PyTorch tensor leaves its graph and its device. Floats narrower than float32 (float16,
    bfloat16, float8) become float32, which holds each of them exactly.
    """
    if hasattr(values, "detach"):  # PyTorch, which cannot hand NumPy a type that NumPy lacks
        values = values.detach().cpu()
        if values.is_floating_point() and values.element_size() < 4:
            values = values.float()
    elif isinstance(values, list | tuple) and values and hasattr(values[0], "detach"):
        values = [to_numpy(item) for item in values]
    array: Array = values if isinstance(values, np.ndarray) else np.asarray(values)
    if array.itemsize < 4 and "float" in array.dtype.name:
        return array.astype(np.float32)
    return array
