"""Depthwise and narrow-group convolutions: see ptx/kernels/narrow_conv.cuh."""

from collections.abc import Collection
from dataclasses import replace
from math import gcd

from pycutlass.model.epilogue import Node, Operation, rewritten
from pycutlass.model.kernel import Constant, Kernel, TypeName
from pycutlass.model.problem import Problem
from pycutlass.model.types import accumulator_type
from pycutlass.model.view import WIDEST_ACCESS, View, ceil_div, power_of_two_within, round_up
from pycutlass.model.window import Window
from pycutlass.planning.images import copied_filters, copied_image
from pycutlass.planning.passes import Scratch
from pycutlass.planning.signature import Signature
from pycutlass.planning.spec import vector_bytes
from pycutlass.planning.steps import NarrowConvStep, Step
from pycutlass.planning.tiling import NARROW

WIDEST_GROUP = 8  # in channels, and in filters
_THREADS, _BLOCKS_PER_SM = 128, 3
_SUM_BYTES = 128  # of a thread
_LOADED_REGISTERS = 40  # that a segment's pixels may fill
_MOST_PIXELS, _MOST_TAPS, _MOST_MULTIPLIES = 8, 7, 512  # in a thread's segment
_STAGED_BYTES = 24 * 1024  # of weights
_MOST_SCATTERED_CHANNELS = 4  # that are read where they lie, even if they are not neighbours


def objection_to_narrow(problem: Problem) -> str | None:
    window = problem.a.window
    if not window:
        return "it is only for a convolution that is not a plain product"
    if max(window.channels, problem.n) > WIDEST_GROUP:
        return f"a group may have {WIDEST_GROUP} channels and {WIDEST_GROUP} filters at most"
    return None


def with_groups_in_columns(problem: Problem) -> Problem:
    """Its one inner batch has every group's filters. The window still has the groups."""

    def merged(view: View) -> View:
        rank = len(view.shape)
        return view.permuted(*range(rank - 3), -2, -3, -1).merged(rank - 2).with_axis(rank - 3)

    def lined_up(view: View, rows: int) -> View:
        return replace(view, shape=(*view.shape[:-3], 1, rows, problem.k))

    a = problem.a.with_view(lambda view: lined_up(view, problem.m))
    b = problem.b.with_view(lambda view: lined_up(view, problem.batch[-1] * problem.n))
    return Problem(a, (b,), merged(problem.out), problem.epilogue.with_views(merged))


def narrow_conv_steps(
    problem: Problem, scratch: Scratch, overwritten: Collection[str]
) -> list[Step]:
    """For a problem `with_groups_in_columns`."""
    window, steps = problem.a.window, list[Step]()
    assert window
    is_scattered = _channel_alignment(window.image) == 0
    is_wide = window.image.shape[1] * window.channels > _MOST_SCATTERED_CHANNELS
    if (is_scattered and is_wide) or window.image.slot in overwritten:
        image, steps = copied_image(scratch, window.image)
        window = replace(window, image=image)
    if window.filters.slot in overwritten:
        filters, step = copied_filters(scratch, window.filters, window.channels)
        window, steps = replace(window, filters=filters), [*steps, step]
    epilogue = replace(problem.epilogue, root=rewritten(problem.epilogue.root, _without_correction))
    problem = replace(problem, a=replace(problem.a, window=window), epilogue=epilogue)
    return [*steps, *(_step(part) for part in problem.parts())]


def _without_correction(node: Node) -> Node:
    """The kernel takes the zero points off its operands, so it needs none of their sums."""
    return (
        node.arguments[0]
        if isinstance(node, Operation) and node.function == "subtract_product"
        else node
    )


def _channel_alignment(image: View) -> int:
    """Of a pixel's channels, over all the groups, or 0 if they are not neighbours."""
    return image.permuted(0, 2, 3, 1, 4).merged(3).row_alignment


def _threads_across(wanted: int) -> int:
    """An even number keeps a tile's channels to whole sectors. The fewest should be idle."""
    if wanted <= 16:
        return wanted
    return min(range(6, 17, 2), key=lambda count: (round_up(wanted, count), abs(count - 8)))


def _groups_of_a_thread(window: Window, filters: int) -> int:
    """Results are worked out in pairs, so a thread's first column must be even.

    A wide filter's pixels are used more often, so a thread takes more of those and fewer channels.
    """
    room = WIDEST_GROUP // (1 + (window.filters.shape[3] > 3)) // max(window.channels, filters)
    return min(max(power_of_two_within(room), 1 + filters % 2), window.image.shape[1])


def _segment_taps(window: Window, pixels: int, pixel_registers: int, multiplies: int) -> int:
    """As many as a thread has registers for, and evenly many in each of a row's segments."""
    width, stride, dilation = window.filters.shape[3], window.stride[1], window.dilation[1]

    def fits(taps: int) -> bool:
        loaded = {pixel * stride + tap * dilation for pixel in range(pixels) for tap in range(taps)}
        is_short = taps * pixels * multiplies <= _MOST_MULTIPLIES
        return is_short and len(loaded) * pixel_registers <= _LOADED_REGISTERS

    most = max(filter(fits, range(1, min(width, _MOST_TAPS) + 1)), default=1)
    return ceil_div(width, ceil_div(width, most))


def _widest_access(alignment: int, view: View, each_group: int, *group_counts: int) -> int:
    """In values. It divides what a thread has, and what a pixel has."""
    return gcd(max(alignment // view.dtype.itemsize, 1), each_group * gcd(*group_counts))


def _step(problem: Problem) -> NarrowConvStep:
    window, signature, out = problem.a.window, Signature.of(problem), problem.out
    assert window
    all_groups, channels = window.image.shape[1], window.channels
    filters, sum_size = problem.n // all_groups, accumulator_type(signature.dtype).itemsize
    groups = _groups_of_a_thread(window, filters)
    across = _threads_across(ceil_div(all_groups, groups))
    piece = _widest_access(
        _channel_alignment(window.image), window.image, channels, groups, all_groups
    )
    (height, width), size = window.filters.shape[2:4], signature.dtype.itemsize
    pixel_registers = groups * channels // piece * ceil_div(piece * size, 4)
    fitting = min(
        _SUM_BYTES // (groups * max(channels, filters) * sum_size),
        _LOADED_REGISTERS // 2 // pixel_registers,
        2 * window.output[1] - 1,
        _MOST_PIXELS,
    )
    pixels = power_of_two_within(fitting)
    taps = _segment_taps(window, pixels, pixel_registers, groups * channels * filters)
    runs, tile_n = _THREADS // across // 4 * 4, across * groups * filters
    segment_bytes = taps * channels * tile_n * sum_size
    staged = min(max(_STAGED_BYTES // segment_bytes, 1), height * ceil_div(width, taps))
    shared_bytes = vector_bytes(signature, runs * pixels, round_up(tile_n, 4))
    shared_bytes += round_up(staged * segment_bytes, WIDEST_ACCESS)
    # Any other stride may change with the image's size, and must not need a kernel of its own.
    pixel_stride = window.image.strides[3]
    is_fixed = pixel_stride in (size, all_groups * channels * size)

    constants: dict[str, Constant] = {
        "A": TypeName(signature.formats[0].stored.name),
        "B": TypeName(signature.formats[1].stored.name),
        "Out": TypeName(out.dtype.name),
        "Epilogue": signature.epilogue,
        "channels": channels,
        "filters": filters,
        "groups": groups,
        "pixels": pixels,
        "tile_m": runs * pixels,
        "tile_n": tile_n,
        "piece": piece,
        "store_run": _widest_access(out.row_alignment, out, filters, groups, all_groups),
        "has_image_zero_point": "row_zero_point" in problem.epilogue.sources,
        "has_filter_zero_points": "column_zero_point" in problem.epilogue.sources,
        "filter_height": height,
        "filter_width": width,
        "segment_taps": taps,
        "staged_segments": staged,
        "stride_x": window.stride[1],
        "dilation_x": window.dilation[1],
        "common_step": gcd(window.stride[1], window.dilation[1]),
        "pixel_bytes": pixel_stride if is_fixed else 0,
        "threads": _THREADS,
        "blocks_per_sm": _BLOCKS_PER_SM,
        "shared_bytes": shared_bytes,
    }
    kernel = Kernel(
        NARROW.name,
        "kernels/narrow_conv.cuh",
        "NarrowConv",
        "NarrowConvParameters",
        tuple(constants.items()),
        _THREADS,
        shared_bytes,
    )
    return NarrowConvStep(kernel, problem, (runs, tile_n), pixels)
