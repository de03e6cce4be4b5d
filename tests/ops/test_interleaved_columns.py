"""One-thread tiles take turns along a row, so a thread's later columns may lie past its end."""

import pytest

from pycutlass.validation.conformance.cases import Case
from pycutlass.validation.conformance.operands import Shape
from pycutlass.validation.conformance.trials import Trial

DENSE = ("dense_rows",) * 3


@pytest.mark.parametrize(
    "case",
    [
        Case("simt_8x4x16_direct", *["float64"] * 3, *DENSE),
        Case("simt_4x4x16_direct", *["complex128"] * 3, "dense_rows", "dense_columns"),
        Case("simt_1x4x16_direct", *["float16"] * 3, *DENSE, epilogue="residual"),
        Case("simt_4x4x16_direct_swapped", *["float32"] * 3, "rows", "rows", "dense_columns"),
    ],
    ids=lambda case: case.name,
)
def test_every_column_is_stored_once(driver, case):
    for n in (1, 2, 3, 5, 6, 7, 9, 10, 131, 134):
        verdict = Trial(case, Shape(n + 2, n, 3, (2,), (2,)), whole=True).run(driver)
        assert verdict.passed, verdict.detail
