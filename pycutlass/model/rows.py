"""Problems whose number of rows is not known yet.

Such a problem has ANY_ROWS for that size, wherever it occurs. Only the strides of block scales,
which lie column by column, may be multiples of it. Whoever needs a true size or stride asks here.
"""

from pycutlass.model.problem import LARGEST_DIMENSION
from pycutlass.model.view import View

# It is odd, so nothing that is planned with it can count on the rows' number to align anything.
ANY_ROWS = LARGEST_DIMENSION - 1


def size_at(size: int, rows: int) -> int:
    return rows if size == ANY_ROWS else size


def stride_at(stride: int, rows: int) -> int:
    return stride if stride % ANY_ROWS else stride // ANY_ROWS * rows


def span_at(view: View, rows: int) -> tuple[int, int]:
    """The first byte that it touches and the one after the last, from its slot's address."""
    span = view.span
    if ANY_ROWS not in view.shape:
        return span.start, span.stop
    axes = zip(view.shape, view.strides, strict=True)
    lost = sum(
        (size - 1) * step - (size_at(size, rows) - 1) * stride_at(step, rows) for size, step in axes
    )
    return span.start, span.stop - lost
