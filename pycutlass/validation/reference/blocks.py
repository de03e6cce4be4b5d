"""Block scales and narrow weights in plain NumPy: all that is applied before the sums end."""

from typing import Any

import numpy as np

from pycutlass.validation.reference.sums import BLOCK_DEPTH, Array

Lines = Array | slice


class Blocks:
    """It takes its own arguments out of `given`. `a` and `b` are stacks of matrices."""

    def __init__(self, a: Array, b: Array, batch: tuple[int, ...], given: dict[str, Any]) -> None:
        (m, k), n = a.shape[-2:], b.shape[-1]
        block_a, block_b = given.pop("block_a", None), given.pop("block_b", None)
        self._is_weight_only = a.itemsize == 2 and b.itemsize == 1
        self._depth = block_b[0] if block_b else BLOCK_DEPTH
        blocks = -(-k // self._depth)
        parts = {"scale_a": np.ones(1), "scale_b": np.ones(1), "zero_point_b": np.zeros(1)}
        has_a = bool(block_a) and block_a[1] < k
        has_b = bool(block_b) and not (block_b[0] >= k and block_b[1] == 1)
        if has_a:
            parts["scale_a"] = np.asarray(given.pop("scale_a"))
        if has_b:
            scales = np.asarray(given.pop("scale_b"))
            scales = scales[:, None] if scales.ndim == 1 else scales
            parts["scale_b"] = scales.repeat(block_b[1], axis=-1)[..., :n]
        if self._is_weight_only and given.get("zero_point_b") is not None:
            parts["zero_point_b"] = np.asarray(given.pop("zero_point_b"))
        self._is_scaled = has_a or has_b
        self._parts = {
            name: np.broadcast_to(
                part, (*batch, m, blocks) if name == "scale_a" else (*batch, blocks, n)
            )
            for name, part in parts.items()
            if self._is_scaled or self._is_weight_only
        }

    def widened(self, b: Array, dtype: Any, batch: tuple[int, ...], columns: Lines) -> Array:
        """Those columns of a narrow weight: the scale is rounded, and then each value, once."""
        if not self._is_weight_only:
            return b
        scale, zero_point = (
            self._parts[name][batch][:, columns].repeat(self._depth, axis=0)[: len(b)]
            for name in ("scale_b", "zero_point_b")
        )
        with np.errstate(all="ignore"):
            exact = (b.astype(np.float64) - zero_point) * scale.astype(dtype).astype(np.float64)
            values: Array = exact.astype(dtype)
        return values

    def scales(
        self, batch: tuple[int, ...], rows: Lines, columns: Lines
    ) -> tuple[Array, Array] | None:
        """Of two float8 operands: (rows, blocks) and (blocks, columns)."""
        if self._is_weight_only or not self._is_scaled:
            return None
        return self._parts["scale_a"][batch][rows], self._parts["scale_b"][batch][:, columns]
