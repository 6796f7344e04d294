"""Converts users' values to queue elements, and elements back to values and batches.

An element is one item in a queue. It has one or more components, such as an image and its label,
and each component is stored as an array.
"""

import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from shardline_loader.checks import holds, open_shape_of, value_dtype
from shardline_loader.data import Array, as_array, objects

Element: TypeAlias = Sequence[Array]  # one array per component

_OBJECT = np.dtype(object)


def as_tensor(value: Any) -> Array:
    """Converts a value to an array. Python floats become float32, as in TensorFlow.

    An array is not copied, so the result may share memory with `value`.
    """
    array = as_array(value)
    if isinstance(value, np.ndarray | np.number):
        return array
    if array.dtype == _OBJECT and not all(isinstance(item, bytes | str) for item in array.flat):
        raise TypeError(f"a component holds numbers, bytes or text, not {value!r:.80}")
    while isinstance(value, list | tuple) and value:
        value = value[0]
    plain = type(value) in (bool, int, float)
    return array.astype(np.float32) if plain and array.dtype == np.float64 else array


def row_count(arrays: Sequence[Array], caller: str) -> int:
    """Returns the length that all `arrays` must share. `caller` is named in the error."""
    lengths = {array.shape[:1] for array in arrays}
    if len(lengths) != 1 or () in lengths:
        raise ValueError(
            f"{caller} takes a list of components with the same number of rows, but their shapes "
            f"are {[array.shape for array in arrays]}. Write a single component as [values]."
        )
    return len(arrays[0])


class ElementSpec:
    """The dtypes, shapes and names of one queue's components. Checks and converts its elements.

    Dtypes, names and the number of components are taken from the first element, unless they are
    declared. `owner` names the queue in errors. If `padded`, batches are padded to their largest
    element.
    """

    def __init__(
        self, owner: str, dtypes: Any, shapes: Any, names: Any, padded: bool = False
    ) -> None:
        self._owner, self._padded = owner, padded
        self._infer_lock = threading.Lock()
        declared = [] if dtypes is None else list(map(_dtype_name, _listed(dtypes)))
        self._bytes_components = {n for n, dtype in enumerate(declared) if dtype == "bytes"}
        self._dtypes = {
            n: _OBJECT if dtype in ("bytes", "str") else np.dtype(dtype)
            for n, dtype in enumerate(declared)
        }
        self._shapes = [] if shapes is None else _shapes(shapes)
        self._names = [] if names is None else _listed(names)
        counts = {len(declared), len(self._shapes), len(self._names)} - {0}
        if len(counts) > 1:
            raise ValueError(
                f"{owner}: dtypes, shapes and names need one entry for each component, but are "
                f"{dtypes!r}, {shapes!r} and {names!r}"
            )
        self._count = counts.pop() if counts else 0
        # False until it is known whether elements are dicts, and with which keys.
        self._names_known = bool(declared or self._names)

    def element(self, vals: Any) -> Element:
        """Converts the argument of `enqueue` to an element."""
        return self._components(vals, 0)

    def elements(self, vals: Any) -> Iterator[Element]:
        """Converts the argument of `enqueue_many` to one element per row."""
        arrays = self._components(vals, 1)
        return ([array[row, ...] for array in arrays] for row in range(len(arrays[0])))

    def value(self, element: Element) -> Any:
        """Converts an element to the result of `dequeue`."""
        return self._packed([array if array.ndim else array[()] for array in element])

    def batch(self, elements: Sequence[Element]) -> Any:
        """Stacks elements into the result of `dequeue_many`."""
        if not self._count:
            raise ValueError(f"{self._owner} needs dtypes to give a batch of no elements")
        return self._packed(
            [self._stacked(n, [element[n] for element in elements]) for n in range(self._count)]
        )

    def _packed(self, values: list[Any]) -> Any:
        if self._names:
            return dict(zip(self._names, values, strict=True))
        return values[0] if len(values) == 1 else values

    def _label(self, n: int) -> str:
        return f"{self._owner}: component {self._names[n] if self._names else n!r}"

    def _components(self, vals: Any, row_axes: int) -> list[Array]:
        """Returns checked copies of the components, so that the caller may reuse its arrays.

        `row_axes` is 1 if the first axis counts elements, and 0 for a single element.
        """
        with self._infer_lock:
            values = self._unpacked(vals)
            arrays = [self._typed(n, value) for n, value in enumerate(values)]
        if row_axes:
            row_count(arrays, f"{self._owner}: enqueue_many")
        for n, wanted in enumerate(self._shapes):
            shape = arrays[n].shape[row_axes:]
            if len(shape) != len(wanted) or any(
                size not in (None, found) for size, found in zip(wanted, shape, strict=True)
            ):
                raise ValueError(f"{self._label(n)} has the shape {shape}, but takes {wanted}")
        return arrays

    def _unpacked(self, vals: Any) -> Sequence[Any]:
        """Splits a value, list or dict into components, and checks their names and number."""
        keys = list(vals) if isinstance(vals, Mapping) else []
        names = self._names if self._names_known else keys
        if set(keys) != set(names):
            wanted = f"a dict with the keys {names}" if names else "no dict, since it has no names"
            given = f"the keys {keys}" if keys else f"a {type(vals).__name__}"
            raise ValueError(f"{self._owner} takes {wanted}, but was given {given}")
        values = [vals[name] for name in names] if isinstance(vals, Mapping) else _listed(vals)
        if not values or self._count not in (0, len(values)):
            raise ValueError(
                f"{self._owner} takes {self._count or 'one or more'} components, but was given "
                f"{len(values)}. A list or tuple has one entry for each, so write a single one "
                "as [values]."
            )
        self._names, self._count, self._names_known = names, len(values), True
        return values

    def _typed(self, n: int, value: Any) -> Array:
        """Returns a copy of `value` in the dtype of component `n`."""
        # A declared float64 must not pass through float32.
        array = as_array(value) if self._dtypes.get(n) == np.float64 else as_tensor(value)
        if not array.size and not isinstance(value, np.ndarray):  # [] implies no dtype
            return array.astype(self._dtypes.get(n, np.float32))
        dtype = self._dtypes.setdefault(n, array.dtype)
        if array.dtype != dtype and array.size and (dtype == _OBJECT or not holds(dtype, array)):
            held = "bytes or text" if dtype == _OBJECT else dtype
            raise TypeError(f"{self._label(n)} holds {held}, which {value!r:.80} does not fit")
        if n in self._bytes_components:
            items = [item.encode() if isinstance(item, str) else item for item in array.flat]
            return objects(items).reshape(array.shape)
        return array.astype(dtype, order="C")

    def _stacked(self, n: int, arrays: list[Array]) -> Array:
        """Stacks component `n` of several elements, with padding if that is enabled."""
        dtype, shapes = self._dtypes.get(n, np.dtype(np.float32)), {array.shape for array in arrays}
        if not arrays:
            shape = [size or 0 for size in self._shapes[n]] if self._shapes else []
            return np.empty((0, *shape), dtype)
        if len(shapes) == 1:
            return np.stack(arrays).astype(dtype, copy=False)
        if not self._padded or len(set(map(len, shapes))) > 1:
            raise ValueError(
                f"{self._label(n)} has the shapes {sorted(shapes)[:4]} in one batch. Give all one "
                "shape, or one number of axes and use tf1.batch(dynamic_pad=True)."
            )
        batch = np.zeros((len(arrays), *map(max, zip(*shapes, strict=True))), dtype)
        if dtype == _OBJECT:
            text = any(isinstance(item, str) for array in arrays for item in array.flat)
            batch.fill("" if text else b"")
        for row, array in zip(batch, arrays, strict=True):
            row[tuple(map(slice, array.shape))] = array
        return batch


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given]


def _dtype_name(dtype: Any) -> str:
    return "bytes" if isinstance(dtype, str) and dtype == "string" else value_dtype(dtype)


def _shapes(given: Any) -> list[tuple[int | None, ...]]:
    """Accepts a list of shapes, or a single shape for a queue with one component."""
    single = all(size is None or isinstance(size, int | np.integer) for size in _listed(given))
    return list(map(open_shape_of, [given] if single else given))
