"""Strategies that draw arrays and devices."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import hypothesis
import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as numpy_strategies

from doppio.caffe2 import workspace
from doppio.caffe2.proto.caffe2_pb2 import CUDA, HIP, DeviceOption

cpu_do = DeviceOption()
cuda_do = gpu_do = DeviceOption(device_type=CUDA)
hip_do = DeviceOption(device_type=HIP)

_gpus = [DeviceOption(device_type=CUDA, device_id=at) for at in range(workspace.NumGpuDevices())]
device_options = [cpu_do, gpu_do] if _gpus else [cpu_do]
expanded_device_options = [cpu_do, *_gpus]


def _on(devices: list[DeviceOption]) -> dict[str, Any]:
    """Keywords for `given`: one of the devices as `gc`, and all of them as `dc`."""
    return {"gc": st.sampled_from(devices) if devices else st.nothing(), "dc": st.just(devices)}


gcs = gcs_no_hip = _on(device_options)
gcs_cpu_only = _on([cpu_do])
gcs_gpu_only = gcs_cuda_only = _on(device_options[1:])


def device_checker_device_options() -> Any:
    """The list of all kinds of device that are present."""
    return gcs["dc"]


def gradient_checker_device_option() -> Any:
    """One of the kinds of device that are present."""
    return gcs["gc"]


def settings(*args: Any, **kwargs: Any) -> Any:
    """Hypothesis's `settings`, which also takes two keywords of its early versions."""
    kwargs.pop("min_satisfying_examples", None)
    if (seconds := kwargs.pop("timeout", None)) is not None:
        kwargs.setdefault("deadline", 1000 * seconds)
    return hypothesis.settings(*args, **kwargs)


def to_float32(x: float) -> float:
    """The nearest number that float32 holds."""
    return float(np.float32(x))


def floats(*args: Any, **kwargs: Any) -> Any:
    """Finite numbers that float32 holds exactly, unless another `width` is given."""
    options: dict[str, Any] = {"width": 32, "allow_nan": False, "allow_infinity": False, **kwargs}
    options.update(zip(("min_value", "max_value"), args))
    for bound in ("min_value", "max_value"):
        if options.get(bound) is not None:
            options[bound] = float(np.dtype(f"float{options['width']}").type(options[bound]))
    return st.floats(**options)


def dims(min_value: int = 1, max_value: int = 5) -> Any:
    """Lengths of an axis."""
    return st.integers(min_value, max_value)


def elements_of_type(dtype: Any = np.float32, filter_: Callable[[Any], bool] | None = None) -> Any:
    """Floats from -1 to 1, integers that are not negative, or any value of another type."""
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        elements = floats(-1, 1, width=8 * dtype.itemsize)
    elif dtype.kind in "iu":
        elements = st.integers(0, np.iinfo(dtype).max)
    else:
        elements = numpy_strategies.from_dtype(dtype)
    return elements if filter_ is None else elements.filter(filter_)


def arrays(
    dims: int | Sequence[int], dtype: Any = np.float32, elements: Any = None, unique: bool = False
) -> Any:
    """Arrays of one shape, by default of `elements_of_type`."""
    shape = tuple(dims) if isinstance(dims, Sequence) else dims
    drawn = elements_of_type(dtype) if elements is None else elements
    return numpy_strategies.arrays(dtype, shape, elements=drawn, unique=unique)


def _shapes(min_dim: int, max_dim: int, sizes: dict[str, int]) -> Any:
    return st.lists(dims(**sizes), min_size=min_dim, max_size=max_dim)


def tensor(*args: Any, **kwargs: Any) -> Any:
    """Single arrays; see `tensors`."""
    return tensors(1, *args, **kwargs).map(lambda drawn: drawn[0])


def tensors(
    n: int,
    min_dim: int = 1,
    max_dim: int = 4,
    dtype: Any = np.float32,
    elements: Any = None,
    unique: bool = False,
    **kwargs: int,
) -> Any:
    """Lists of `n` arrays of equal shape. Other keywords go to `dims`."""
    shapes = _shapes(min_dim, max_dim, kwargs)
    return shapes.flatmap(
        lambda s: st.lists(arrays(s, dtype, elements, unique), min_size=n, max_size=n)
    )


def tensor1d(
    min_len: int = 1, max_len: int = 64, dtype: Any = np.float32, elements: Any = None
) -> Any:
    """Vectors."""
    return tensor(1, 1, dtype, elements, min_value=min_len, max_value=max_len)


def tensors1d(
    n: int, min_len: int = 1, max_len: int = 64, dtype: Any = np.float32, elements: Any = None
) -> Any:
    """Lists of `n` vectors of equal length."""
    return tensors(n, 1, 1, dtype, elements, min_value=min_len, max_value=max_len)


def segment_ids(size: int, is_sorted: bool) -> Any:
    """The segment of each of `size` rows. Sorted ones start at zero and skip no number."""
    if not is_sorted:
        return arrays([size], np.int32, st.integers(0, 2 * size))
    steps = arrays([size], np.int32, st.integers(0, 1))
    return steps.map(lambda drawn: drawn.cumsum(dtype=np.int32) - drawn[:1])


def lengths(
    size: int, min_segments: int | None = None, max_segments: int | None = None, **kwargs: Any
) -> Any:
    """Lengths of segments that add up to `size`."""
    most = size if max_segments is None else max_segments
    if most == size == 0:
        return st.just(np.zeros(0, np.int32))
    fewest = max(min_segments or 0, 1)
    cuts = st.lists(st.integers(0, size), min_size=fewest - 1, max_size=most - 1)
    return cuts.map(lambda drawn: np.diff([0, *sorted(drawn), size]).astype(np.int32))


def segmented_tensor(
    min_dim: int = 1,
    max_dim: int = 4,
    dtype: Any = np.float32,
    is_sorted: bool = True,
    elements: Any = None,
    segment_generator: Callable[..., Any] = segment_ids,
    allow_empty: bool = False,
    **kwargs: int,
) -> Any:
    """Pairs of an array and the segments of its rows."""

    @st.composite
    def pairs(draw: Any) -> tuple[Any, Any]:
        shape = draw(_shapes(min_dim, max_dim, kwargs))
        if allow_empty and draw(st.booleans()):
            shape = [0, *shape]
        data = draw(arrays(shape, dtype, elements))
        return data, draw(segment_generator(len(data), is_sorted=is_sorted))

    return pairs()


def lengths_tensor(
    min_segments: int | None = None, max_segments: int | None = None, *args: Any, **kwargs: Any
) -> Any:
    """Like `segmented_tensor`, with the segments as lengths."""
    segments = functools.partial(lengths, min_segments=min_segments, max_segments=max_segments)
    return segmented_tensor(*args, **{**kwargs, "segment_generator": segments})


def sparse_segmented_tensor(
    min_dim: int = 1,
    max_dim: int = 4,
    dtype: Any = np.float32,
    is_sorted: bool = True,
    elements: Any = None,
    allow_empty: bool = False,
    segment_generator: Callable[..., Any] = segment_ids,
    itype: Any = np.int64,
    **kwargs: int,
) -> Any:
    """Triples of an array, some of its rows' indices, and the segments of those."""

    @st.composite
    def triples(draw: Any) -> tuple[Any, Any, Any]:
        data = draw(arrays(draw(_shapes(min_dim, max_dim, kwargs)), dtype, elements))
        count = draw(st.integers(0 if allow_empty else 1, len(data)))
        indices = draw(arrays([count], itype, st.integers(0, len(data) - 1)))
        return data, indices, draw(segment_generator(count, is_sorted=is_sorted))

    return triples()


def sparse_lengths_tensor(**kwargs: Any) -> Any:
    """Like `sparse_segmented_tensor`, with the segments as lengths."""
    return sparse_segmented_tensor(segment_generator=lengths, **kwargs)
