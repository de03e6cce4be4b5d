"""The polynomial of `gelu` in ptx/epilogue/activation.cuh: python -m calibration.gelu

It is log2 of the normal distribution's tail, weighted so that the tail's own error is level.
"""

from math import erfc, sqrt

import numpy as np

_DEGREE, _FARTHEST, _ROUNDS = 8, 6.0, 200


def main() -> None:
    x = np.linspace(0, _FARTHEST, 6001)
    tail = np.array([erfc(each / sqrt(2)) / 2 for each in x])
    emphasis = np.ones_like(x)
    for _ in range(_ROUNDS):  # Lawson's iteration, from least squares to the least largest error
        terms = np.polyfit(x, np.log2(tail), _DEGREE, w=tail * np.sqrt(emphasis))
        emphasis *= abs(2 ** np.polyval(terms, x) - tail)
        emphasis /= emphasis.max()
    terms = terms.astype(np.float32)
    # The kernel clamps nothing, so the polynomial must keep falling past the fitted range.
    assert terms[0] < 0 and (np.polyval(np.polyder(terms), np.geomspace(1e-3, 1e4, 9999)) < 0).all()
    error = abs(np.exp2(np.polyval(terms, x.astype(np.float32))) - tail).max()
    print(", ".join(f"{term:#.9g}f" for term in terms))
    print(f"The largest error is {error:.1e} of |x|.")


if __name__ == "__main__":
    main()
