"""Probes of the instructions that move data: cp.async, TMA and mbarriers."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pycutlass.model.kernel import Constant, Enumerator
from pycutlass.runtime.driver import PixelWalk, TensorMapShape
from pycutlass.validation.probes.probe import (
    HOPPER,
    PROBE_THREADS,
    UNWRITTEN_BYTE,
    Box,
    Probe,
    random_bytes,
    swizzled,
)

# The TMA probes' tensor is a corner of this array of bytes: batches, lines, and a padded line.
_STORAGE = (2, 3, 40, 208)
_STRIDES = (208, 40 * 208, 3 * 40 * 208)
_LINES = 37


def copy_probes() -> Iterator[Probe]:
    for size, cache in ((4, "all"), (8, "all"), (16, "all"), (16, "global")):
        yield from _cp_async(size, cache)
    yield _mbarrier_relay()
    yield _mbarrier_after_copies()
    for element_bytes, line_bytes in ((1, 16), (8, 32), (4, 64), (2, 128)):
        width, extent = line_bytes // element_bytes, 176 // element_bytes
        shape = TensorMapShape(element_bytes, (extent, _LINES, 3, 2), _STRIDES, (width, 16))
        overhanging = (extent - 16 // element_bytes, _LINES - 11, 2, 0)
        yield _tma_load(f"swizzle{line_bytes}", Box(shape, (16 // element_bytes, 3, 1, 1)))
        yield _tma_load(f"swizzle{line_bytes}_edge", Box(shape, overhanging))
        yield _tma_store(f"swizzle{line_bytes}", Box(shape, (0, 5, 1, 0), is_stored=True))
        yield _tma_store(f"swizzle{line_bytes}_edge", Box(shape, overhanging, is_stored=True))

    ragged = TensorMapShape(1, (171, _LINES, 3, 2), _STRIDES, (128, 16))
    yield _tma_load("ragged_edge", Box(ragged, (64, 30, 0, 1)))
    yield _tma_load("before_start", Box(ragged, (-16, -3, 0, 0)))
    yield _tma_load("past_batch", Box(ragged, (0, 0, 3, 0)))
    yield _tma_load("multicast", Box(ragged, (32, 9, 2, 1)), blocks=2)
    # The second share starts halfway through the swizzle's period of 8 lines.
    halves = TensorMapShape(1, (176, _LINES, 3, 2), _STRIDES, (128, 12))
    yield _tma_load("multicast_mid_swizzle", Box(halves, (16, 2, 1, 0)), blocks=2)

    floats = TensorMapShape(4, (44, _LINES, 3, 2), _STRIDES, (32, 16), round_to_tf32=True)
    yield _tma_load("tf32", Box(floats, (4, 2, 1, 0)))
    yield _tma_load_pixels()
    yield _tma_load_bytes()


def _cp_async(size: int, cache: str) -> Iterator[Probe]:
    constants: dict[str, Constant] = {"bytes": size, "cache": Enumerator(f"isa::Cache::{cache}")}
    rows = random_bytes(6, PROBE_THREADS, size)
    thread, byte = np.indices(rows.shape[1:])
    forms = np.stack(
        [
            rows[0],
            np.where(thread % 2, rows[1], rows[4]),
            rows[2] * (byte < thread % (size + 1)),
        ]
    )
    for name, body, expected in (
        ("forms", "CpAsyncForms", forms),
        ("groups", "CpAsyncGroups", rows[:4]),
    ):
        yield Probe(
            f"cp_async_{size}_{cache}_{name}",
            "cp_async.cuh",
            body,
            rows,
            expected,
            constants,
            shared_bytes=expected.nbytes,
        )


def _mbarrier_relay() -> Probe:
    words = random_bytes(7, 128).view(np.uint32)
    return Probe(
        "mbarrier_relay",
        "tma.cuh",
        "MbarrierRelay",
        words,
        words,
        capabilities=HOPPER,
        shared_bytes=128 + 2 * 8,
        cluster_blocks=2,
    )


def _mbarrier_after_copies() -> Probe:
    words = random_bytes(PROBE_THREADS, 4).view(np.uint32)
    return Probe(
        "mbarrier_after_copies",
        "tma.cuh",
        "MbarrierAfterCopies",
        words,
        words[::-1],
        capabilities=HOPPER,
        shared_bytes=words.nbytes + 8,
    )


def _elements_in(box: Box, lines: int) -> Iterator[tuple[tuple[int, int], tuple[int, ...]]]:
    """For each element that is inside the tensor, its index in the box and in the storage."""
    along, first_line, inner, outer = box.origin
    for line, column in np.ndindex(lines, box.shape.box[0]):
        index = (outer, inner, first_line + line, along + column)
        if all(0 <= i < size for i, size in zip(index, box.shape.extents[::-1], strict=True)):
            yield (line, column), index


def _tma_load(name: str, box: Box, blocks: int = 1) -> Probe:
    width, lines = box.shape.box
    storage: NDArray[Any] = random_bytes(*_STORAGE).view(f"u{box.shape.element_bytes}")
    loaded = storage
    if box.shape.round_to_tf32:
        # Ordinary floats, and in every other column a tie.
        storage = storage & 0x80FFFFFF | 0x3F000000
        storage[..., ::2] = storage[..., ::2] & 0xFFFFE000 | 0x1000
        loaded = (np.rint(storage / 2**13) * 2**13).astype(np.uint32)
    expected = np.zeros((blocks * lines, width), storage.dtype)
    for in_box, in_storage in _elements_in(box, len(expected)):
        expected[in_box] = loaded[in_storage]
    return Probe(
        f"tma_load_{name}",
        "tma.cuh",
        "TmaLoad",
        storage,
        swizzled(expected).view(storage.dtype),
        {"blocks": blocks, "share_lines": lines, "by_pixels": False},
        HOPPER,
        shared_bytes=expected.nbytes + 8,
        cluster_blocks=blocks,
        box=box,
    )


def _tma_load_pixels() -> Probe:
    """Windows that start in the padding, and run on through the next image and past the last."""
    storage = random_bytes(*_STORAGE)
    walk, tap_x, tap_y, lines = PixelWalk((-2, -1), (-1, 0), (3, 2)), 4, 2, 64
    shape = TensorMapShape(1, (176, _LINES, 3, 2), _STRIDES, (128, lines), walk=walk)
    corners = list(product(range(3), range(-1, 3, 2), range(-2, _LINES - 1, 3)))[5:]
    expected = np.zeros((lines, 128), np.uint8)
    for line, (image, y, x) in zip(expected, corners, strict=False):
        if image < 2 and y + tap_y < 3 and x + tap_x < _LINES:
            line[:] = storage[image, y + tap_y, x + tap_x, 32:160]
    image, y, x = corners[0]
    return Probe(
        "tma_load_pixels",
        "tma.cuh",
        "TmaLoad",
        storage,
        swizzled(expected),
        {"blocks": 1, "by_pixels": True, "tap_x": tap_x, "tap_y": tap_y},
        HOPPER,
        shared_bytes=expected.nbytes + 8,
        box=Box(shape, (32, x, y, image)),
    )


def _tma_load_bytes() -> Probe:
    run = random_bytes(67, 16)
    return Probe(
        "tma_load_bytes",
        "tma.cuh",
        "TmaLoadBytes",
        run,
        run,
        capabilities=HOPPER,
        shared_bytes=run.nbytes + 8,
    )


def _tma_store(name: str, box: Box) -> Probe:
    width, lines = box.shape.box
    size = box.shape.element_bytes
    stored = random_bytes(lines, width * size).view(f"u{size}")
    expected = np.full((1, *_STORAGE[1:]), UNWRITTEN_BYTE, np.uint8).view(stored.dtype)
    for in_box, in_storage in _elements_in(box, lines):
        expected[in_storage] = stored[in_box]
    return Probe(
        f"tma_store_{name}",
        "tma.cuh",
        "TmaStore",
        swizzled(stored),
        expected,
        capabilities=HOPPER,
        shared_bytes=stored.nbytes,
        box=box,
    )
