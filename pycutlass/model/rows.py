"""Problems whose number of rows is not known yet.

Such a problem has ANY_ROWS for that size, wherever it occurs, and no stride that depends on it.
Whoever needs the true size asks here.
"""

from pycutlass.model.problem import LARGEST_DIMENSION
from pycutlass.model.view import View

# It is odd, so nothing that is planned with it can count on the rows' number to align anything.
ANY_ROWS = LARGEST_DIMENSION - 1


def size_at(size: int, rows: int) -> int:
    return rows if size == ANY_ROWS else size


def span_at(view: View, rows: int) -> tuple[int, int]:
    """The first byte that it touches and the one after the last, from its slot's address."""
    span = view.span
    if ANY_ROWS not in view.shape:
        return span.start, span.stop
    return span.start, span.stop - (ANY_ROWS - rows) * view.strides[view.shape.index(ANY_ROWS)]
