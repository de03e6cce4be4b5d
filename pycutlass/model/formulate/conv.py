"""From conv2d's arguments to a Problem, whose batches end with the groups."""

import operator
from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import prod
from typing import Any

from pycutlass.model.epilogue import Source
from pycutlass.model.errors import ArgumentTypeError, ArgumentValueError
from pycutlass.model.formulate import arguments, type_rules
from pycutlass.model.formulate.function import Frame
from pycutlass.model.formulate.options import Options
from pycutlass.model.problem import LARGEST_DIMENSION, Problem
from pycutlass.model.view import Argument, View
from pycutlass.model.window import Pair, Window


def _integer(name: str, value: Any, least: int) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise ArgumentTypeError(f"{name} holds {value!r}; it must be made of integers") from None
    if not least <= number <= LARGEST_DIMENSION:
        raise ArgumentValueError(
            f"{name} holds {number}; it must be from {least} to {LARGEST_DIMENSION:,}"
        )
    return number


def _both(name: str, value: Any) -> tuple[Any, Any]:
    if not isinstance(value, tuple | list):
        return value, value
    if len(value) != 2:
        raise ArgumentValueError(f"{name} is {value!r}; it must be one integer or a pair")
    return value[0], value[1]


def _pair(name: str, value: Any, least: int) -> Pair:
    first, second = _both(name, value)
    return _integer(name, first, least), _integer(name, second, least)


@dataclass(frozen=True)
class Convolution:
    """conv2d's geometry. Calling it formulates."""

    stride: Pair
    padding: tuple[Pair, Pair]  # (top, bottom) and (left, right)
    dilation: Pair
    groups: int

    @classmethod
    def of(cls, stride: Any, padding: Any, dilation: Any, groups: Any) -> "Convolution":
        down, across = (_pair("padding", side, 0) for side in _both("padding", padding))
        return cls(
            _pair("stride", stride, 1),
            (down, across),
            _pair("dilation", dilation, 1),
            _integer("groups", groups, 1),
        )

    def __call__(self, operands: Mapping[str, Argument], options: Options) -> tuple[Problem, View]:
        """A new result is described as it lies in memory, (N, P, Q, K)."""
        arguments.check_arguments(operands, options)
        x, w = (arguments.operand_of_rank(name, operands, 4) for name in ("x", "w"))
        type_rules.check_pairing(x, w, operands)
        window = self._window(x, w)
        images, filters = x.shape[0], w.shape[0]
        shape = (images, filters, *window.output)
        _check_zero_point(operands.get("zero_point_x"), x)

        def by_pixels(view: View) -> View:
            """(N, G, P, Q, K / G)"""
            grouped = view.broadcast_to(shape).split(1, self.groups, filters // self.groups)
            return grouped.permuted(0, 1, 3, 4, 2)

        frame = Frame(shape, by_pixels, memory_order=(0, 2, 3, 1))
        result = arguments.result_of(x.dtype, operands, options, frame)
        sources = {
            name: source.with_view(lambda view: by_pixels(view.with_axis(2).with_axis(3)))
            for name, source in arguments.vector_sources(operands, (images, filters)).items()
        }
        sources |= arguments.c_sources(operands, shape, by_pixels)
        k = 0 if arguments.number("alpha", operands).is_zero else prod(w.shape[1:])
        out = result.out
        a = View(x.slot, x.dtype, (*out.shape[:-1], k), (0,) * 5)
        b = View(w.slot, w.dtype, (*out.shape[:-2], out.shape[-1], k), (0,) * 5)
        problem = arguments.problem_of(a, [b], result, sources, operands, options)
        # A scale that `out` may overwrite has to be copied, which takes a view of all of it.
        if "out" not in operands:
            problem = _with_scales_in_runs(problem)
        return _with_pixels_in_rows(problem, window), result.given

    def _window(self, x: View, w: View) -> Window:
        shapes = f"x has shape {x.shape} and w has shape {w.shape}"
        groups, channels = self.groups, w.shape[1]
        if x.shape[1] != groups * channels:
            raise ArgumentValueError(
                f"{shapes}: x must be (N, C, H, W) with C = {groups * channels}, which is w's "
                f"{channels} channels times groups={groups}"
            )
        if w.shape[0] % groups:
            raise ArgumentValueError(f"{shapes}: w's filters do not divide into {groups} groups")
        if 0 in x.shape[2:]:
            raise ArgumentValueError(f"{shapes}: an image must have at least one pixel")
        padded = [size + sum(pads) for size, pads in zip(x.shape[2:], self.padding, strict=True)]
        spans = [(taps - 1) * d + 1 for taps, d in zip(w.shape[2:], self.dilation, strict=True)]
        if 0 in w.shape[2:] or any(map(operator.gt, spans, padded)):
            raise ArgumentValueError(
                f"{shapes}: a filter spans {spans[0]}x{spans[1]} pixels, and must span from 1x1 "
                f"to the padded image's {padded[0]}x{padded[1]}"
            )
        height, width = ((padded[i] - spans[i]) // self.stride[i] + 1 for i in (0, 1))
        if max(x.shape[0] * height * width, prod(w.shape[2:]) * (channels + 16), *padded) > (
            LARGEST_DIMENSION
        ):
            raise ArgumentValueError(
                f"{shapes}: the result's pixels, a filter's values and a padded side may each "
                f"number {LARGEST_DIMENSION:,} at most; split the work over several calls"
            )
        return Window(
            image=x.split(1, groups, channels).permuted(0, 1, 3, 4, 2),
            filters=w.permuted(0, 2, 3, 1).with_axis(1),
            stride=self.stride,
            before=(self.padding[0][0], self.padding[1][0]),
            dilation=self.dilation,
            output=(height, width),
        )


def _check_zero_point(zero_point: Argument | None, x: View) -> None:
    if isinstance(zero_point, View) and (zero_point.size != 1 or zero_point.dtype != x.dtype):
        raise ArgumentValueError(
            f"zero_point_x is {zero_point.dtype.name} of shape {zero_point.shape}; it pads x, so "
            f"it must be a number, or one value of x's type, {x.dtype.name}"
        )


def _with_scales_in_runs(problem: Problem) -> Problem:
    """A scale for each image would keep a tile to one image, which may have only 49 pixels."""
    sources = dict(problem.epilogue.sources)
    scale = sources.get("row_scale", Source())
    if not scale.array or not scale.array.strides[0] or problem.out.size == 0:
        return problem
    first, pixels = replace(scale.array, strides=(0,) * 5), prod(problem.out.shape[2:4])
    sources["row_scale"] = Source(first, scale.numbers, (pixels, scale.array.strides[0]))
    changed = replace(problem, epilogue=replace(problem.epilogue, sources=sources))
    views = (view.permuted(1, 0, 2, 3, 4) for view in changed.result_shaped())
    can_merge = all(view.can_merge(2) and view.merged(2).can_merge(1) for view in views)
    return changed if can_merge else problem


def _with_pixels_in_rows(problem: Problem, window: Window) -> Problem:
    """From batches (N, G, P) and Q rows to as many rows as the results' strides allow."""
    problem = problem.with_views(lambda view: view.permuted(1, 0, 2, 3, 4))
    merges = 0
    while merges < 2 and all(view.can_merge(2 - merges) for view in problem.result_shaped()):
        problem = problem.with_last_batch_in_rows()
        merges += 1
    if merges == 2:
        problem = problem.with_views(lambda view: view.with_axis(0))
    else:
        problem = problem.with_views(lambda v: v.permuted(*range(1, 3 - merges), 0, -2, -1))
    if problem.k == 0:
        return problem
    return _as_plain_product(problem, window) or replace(
        problem, a=replace(problem.a, window=window)
    )


def _as_plain_product(problem: Problem, window: Window) -> Problem | None:
    """A 1x1 filter that visits every pixel needs no window, if the pixels lie evenly."""
    image = window.image
    if window.last_tap != (0, 0) or window.reads_padding or window.output != image.shape[2:4]:
        return None
    if len(problem.batch) > 2 or not image.can_merge(2):
        return None
    a = image.merged(2)
    if a.shape != problem.a.view.shape:
        a = a.permuted(1, 0, 2, 3)
        if not a.can_merge(1):
            return None
        a = a.merged(1).with_axis(0)
    b = problem.b.with_view(lambda view: window.filter_rows().broadcast_to(view.shape))
    return replace(problem, a=replace(problem.a, view=a), weights=(b,))
