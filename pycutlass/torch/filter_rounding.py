"""Rounding a convolution's weights so that their errors cancel.

Neighbouring pixels are alike, and after a ReLU none is negative. So what a filter's sums lose to
rounding reaches every result as a bias, while the rest of the error averages out.
"""

from typing import Any


def round_filters(filters: Any) -> Any:
    """Of shape (outputs, rows, columns, inputs). Each value goes to an integer next to it.

    A filter's sum moves by at most a half, and its sum for one input channel by less than 1.
    """
    windows = filters.flatten(1, 2).transpose(1, 2).double()
    window_sums = windows.sum(dim=-1)
    wanted = _round_to_sums(window_sums, window_sums.sum(dim=-1).round())
    return _round_to_sums(windows, wanted).transpose(1, 2).reshape(filters.shape)


def _round_to_sums(values: Any, sums: Any) -> Any:
    """Along the last axis, as many as it takes round up: those with the largest fractions."""
    below = values.floor()
    places = (below - values).argsort(dim=-1, stable=True).argsort(dim=-1)
    return below + (places < (sums - below.sum(dim=-1))[..., None])
