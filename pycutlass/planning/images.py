"""A convolution's image and filters: read where they lie if they can be, or else laid out anew."""

from collections.abc import Collection
from dataclasses import replace

from pycutlass.model.epilogue import Source
from pycutlass.model.kernel import Kernel, TypeName
from pycutlass.model.problem import Problem
from pycutlass.model.view import WIDEST_ACCESS, View, alignment_of, round_up
from pycutlass.model.window import Pair, Window
from pycutlass.planning.passes import Scratch, repack_steps
from pycutlass.planning.steps import PadStep, Step

_THREADS = 256
_NARROWEST_COPY = 4


def lay_out(
    problem: Problem, scratch: Scratch, overwritten: Collection[str] = ()
) -> tuple[Problem, list[Step]]:
    """The problem with an image that a window's stream can read, and with the filters as B."""
    window, zero_point = problem.a.window, problem.epilogue.sources.get("row_zero_point")
    assert window
    window, steps = _with_readable_image(
        window, zero_point, window.image.slot in overwritten, scratch
    )
    filters = window.filters
    is_evenly_spaced = filters.can_merge(3) and filters.merged(3).can_merge(2)
    if window.channels > filters.shape[-1] or not is_evenly_spaced:
        filters, step = copied_filters(scratch, filters, window.channels)
        window, steps = replace(window, filters=filters), [*steps, step]
    rows = window.filter_rows()
    k = rows.shape[-1]
    a = problem.a.with_view(lambda view: replace(view, shape=(*view.shape[:-1], k)))
    b = problem.b.with_view(lambda view: rows.broadcast_to((*view.shape[:-1], k)))
    return replace(problem, a=replace(a, window=window), weights=(b,)), steps


def _with_readable_image(
    window: Window, zero_point: Source | None, is_overwritten: bool, scratch: Scratch
) -> tuple[Window, list[Step]]:
    image, channels = window.image, _padded_channels(window)
    if zero_point and window.reads_padding:
        # Streams can only fill with zeros, so a border of any other value must be in memory.
        target = _take_image(scratch, image, window.reach, channels)
        step = pad_step(image, target, zero_point, window.before)
        return replace(window, image=target, before=(0, 0)), [step]
    if window.copy_bytes >= _NARROWEST_COPY and not is_overwritten:
        return window, []
    if window.pixel_bytes % WIDEST_ACCESS == 0:
        target, steps = copied_image(scratch, image)
        return replace(window, image=target), steps
    target = _take_image(scratch, image, (image.shape[2], image.shape[3]), channels)
    return replace(window, image=target), [pad_step(image, target, zero_point)]


def pad_step(source: View, target: View, fill: Source | None, before: Pair = (0, 0)) -> PadStep:
    size = target.dtype.itemsize
    chunk_bytes = alignment_of(target.shape[-1] * size)
    constants = (
        ("T", TypeName(f"uint{8 * size}")),
        ("chunk_bytes", chunk_bytes),
        ("threads", _THREADS),
    )
    header = "kernels/pad_image.cuh"
    kernel = Kernel("pad_image", header, "PadImage", "PadParameters", constants, _THREADS)
    return PadStep(kernel, source, target, before, fill, target.shape[-1] * size // chunk_bytes)


def _padded_channels(window: Window) -> int:
    size, pixel_bytes = window.image.dtype.itemsize, window.pixel_bytes
    return round_up(pixel_bytes, _NARROWEST_COPY if pixel_bytes <= 12 else WIDEST_ACCESS) // size


def _take_image(scratch: Scratch, image: View, size: Pair, channels: int) -> View:
    images, groups = image.shape[:2]
    rows = scratch.take(image.dtype, (images, size[0], size[1] * groups * channels))
    pixels = rows.split(2, size[1], groups * channels)
    return pixels.split(3, groups, channels).permuted(0, 3, 1, 2, 4)


def copied_filters(scratch: Scratch, filters: View, channels: int) -> tuple[View, Step]:
    count, _, height, width, _ = filters.shape
    rows = scratch.take(filters.dtype, (count, 1, height * width * channels))
    target = rows.split(2, height * width, channels).split(2, height, width)
    return target, pad_step(filters, target, None)


def copied_image(scratch: Scratch, image: View) -> tuple[View, list[Step]]:
    """Channels-last. A matrix of pixels by channels turns faster than `pad_image` can gather it."""
    if not image.can_merge(2):
        target = _take_image(scratch, image, (image.shape[2], image.shape[3]), image.shape[-1])
        return target, [pad_step(image, target, None)]
    source = image.permuted(0, 2, 3, 1, 4).merged(3).merged(1)
    target = scratch.take(image.dtype, source.shape)
    _, groups, height, width, channels = image.shape
    pixels = target.split(2, groups, channels).split(1, height, width)
    return pixels.permuted(0, 3, 1, 2, 4), [*repack_steps(source, target)]
