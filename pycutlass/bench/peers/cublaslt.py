"""cuBLASLt, with 64 MiB of workspace and each of the algorithms that it suggests."""

from collections.abc import Sequence
from ctypes import byref, c_double, c_float, c_int, c_int8, c_int32, c_int64, c_uint64, c_void_p
from functools import partial
from typing import Any

from pycutlass.bench.case import Case, Matrix
from pycutlass.bench.operands import OperandSet
from pycutlass.bench.peers import cublaslt_api as api
from pycutlass.bench.peers.two_pass import SecondPass, with_second_pass
from pycutlass.bench.race import Candidate, Refusal
from pycutlass.bench.rig import Rig
from pycutlass.model.types import COMPLEX64, COMPLEX128, FLOAT32, FLOAT64, INT32, DType, is_integer

WORKSPACE_BYTES = 64 << 20
SUGGESTIONS = 8
_SCALAR_TYPES: dict[DType, Any] = {
    INT32: c_int32,
    FLOAT32: c_float,
    FLOAT64: c_double,
    COMPLEX64: c_float * 2,
    COMPLEX128: c_double * 2,
}


class CublasLtPeer:
    def __init__(self, rig: Rig, second_pass: SecondPass | None) -> None:
        self._library, self._second_pass = api.Library(), second_pass
        self.version = self._library.version
        self._handle = api.Handle(self._library, "")
        self._preference = api.Handle(self._library, "MatmulPreference")
        self._preference.set(api.PREF_MAX_WORKSPACE_BYTES, c_uint64(WORKSPACE_BYTES))
        self._workspace, self._stream = rig.allocate(WORKSPACE_BYTES), rig.timer.stream

    def candidates(self, case: Case, example: OperandSet) -> Sequence[Candidate]:
        return with_second_pass(self._unfused, self._second_pass, case, example)

    def _unfused(self, case: Case, example: OperandSet) -> list[Candidate]:
        product = _Product(self._library, case)
        product.point_at_scales(example)
        suggestions, count = (api.HeuristicResult * SUGGESTIONS)(), c_int()
        self._library.call(
            "MatmulAlgoGetHeuristic",
            *(self._handle, product.operation, *product.layouts, self._preference),
            *(SUGGESTIONS, suggestions, byref(count)),
        )
        candidates = [
            Candidate(f"suggestion {index}", partial(self._multiply, product, suggestion))
            for index, suggestion in enumerate(suggestions[: count.value])
            if suggestion.state == 0
        ]
        if not candidates:
            raise Refusal("it suggests no algorithm")
        return candidates

    def _multiply(
        self, product: "_Product", suggestion: api.HeuristicResult, operands: OperandSet
    ) -> None:
        product.point_at_scales(operands)
        left, right = (operands[name].address for name in product.factors)
        c, out = operands.get("c", operands["out"]).address, operands["out"].address
        left_layout, right_layout, c_layout, out_layout = product.layouts
        self._library.call(
            "Matmul",
            *(self._handle, product.operation),
            *(byref(product.alpha), left, left_layout, right, right_layout),
            *(byref(product.beta), c, c_layout, out, out_layout),
            *(byref(suggestion.algo), self._workspace.address, WORKSPACE_BYTES, self._stream),
        )


def _arithmetic(case: Case) -> tuple[int, DType]:
    """The compute type, and the type of alpha and beta."""
    if is_integer(case.a.dtype):
        return api.COMPUTE_32I, INT32 if case.d.dtype == INT32 else FLOAT32
    if case.a.dtype in (FLOAT64, COMPLEX128):
        return api.COMPUTE_64F, case.a.dtype
    is_tf32 = case.allow_tf32 and case.a.dtype in (FLOAT32, COMPLEX64)
    scalar_type = COMPLEX64 if case.a.dtype == COMPLEX64 else FLOAT32
    return api.COMPUTE_32F_FAST_TF32 if is_tf32 else api.COMPUTE_32F, scalar_type


class _Product:
    """A case in cuBLAS's column-major terms: a row-major result is the transposed product."""

    def __init__(self, library: api.Library, case: Case) -> None:
        c = case.c if case.c and case.beta else case.d
        compute_type, scalar_type = _arithmetic(case)
        if c.order != case.d.order:
            raise Refusal("it needs C and D in one layout")
        if scalar_type == INT32 and not all(isinstance(x, int) for x in (case.alpha, case.beta)):
            raise Refusal("it needs whole alpha and beta for an int32 result")
        self.alpha, self.beta = map(_SCALAR_TYPES[scalar_type], (case.alpha, case.beta))
        self.operation = api.Handle(
            library, "MatmulDesc", compute_type, api.DATA_TYPES[scalar_type]
        )
        if case.fast_accum:
            self.operation.set(api.DESC_FAST_ACCUM, c_int8(1))

        def layout(matrix: Matrix, rows: int, columns: int) -> api.Handle:
            line, lines = (columns, rows) if matrix.order == "row" else (rows, columns)
            data_type = api.DATA_TYPES[matrix.dtype]
            handle = api.Handle(library, "MatrixLayout", data_type, line, lines, line)
            if case.batch_count > 1:
                handle.set(api.LAYOUT_BATCH_COUNT, c_int32(case.batch_count))
                handle.set(api.LAYOUT_STRIDED_BATCH_OFFSET, c_int64(rows * columns))
            return handle

        factors = {"a": (case.a, case.m, case.k), "b": (case.b, case.k, case.n)}
        self.factors = ("b", "a") if case.d.order == "row" else ("a", "b")
        for attribute, name in zip((api.DESC_TRANSA, api.DESC_TRANSB), self.factors, strict=True):
            self.operation.set(attribute, c_int32(factors[name][0].order != case.d.order))
        self.layouts = [layout(*factors[name]) for name in self.factors]
        self.layouts += [layout(matrix, case.m, case.n) for matrix in (c, case.d)]

    def point_at_scales(self, operands: OperandSet) -> None:
        attributes = (api.DESC_A_SCALE_POINTER, api.DESC_B_SCALE_POINTER)
        for attribute, name in zip(attributes, self.factors, strict=True):
            if scale := operands.get(f"scale_{name}"):
                self.operation.set(attribute, c_void_p(scale.address))
