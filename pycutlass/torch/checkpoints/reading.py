"""One layer from its files: first its scheme, and then its tensors."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from pycutlass.model.errors import ArgumentValueError, Error
from pycutlass.torch import rounding, stored_form
from pycutlass.torch.checkpoints.block_fp8 import BlockFp8
from pycutlass.torch.checkpoints.codes import Format, Shape, Tensors, checked, unsupported
from pycutlass.torch.checkpoints.compressed_tensors import CompressedTensors
from pycutlass.torch.checkpoints.gptq import Awq, Gptq
from pycutlass.torch.checkpoints.shards import Shards
from pycutlass.torch.checkpoints.sources import Source
from pycutlass.torch.nibbles import to_runs, unpaired
from pycutlass.torch.schemes import BY_NAME, PAIRS, RUNS, Parts, scheme_named

_FORMATS: dict[str, Any] = {
    "compressed-tensors": CompressedTensors,
    "gptq": Gptq,
    "awq": Awq,
    "fp8": BlockFp8,
}
_MARKS = {"qweight", "qzeros", "weight_packed", "weight_scale", "weight_scale_inv"}


def format_of(config: Mapping[str, Any] | None) -> Format | None:
    if not config:
        return None
    method = config.get("quant_method") or ("bitsandbytes" if "load_in_8bit" in config else None)
    if method not in _FORMATS:
        raise unsupported(f"the quant_method {method!r}")
    chosen: Format = _FORMATS[method](config)
    return chosen


@contextmanager
def naming(name: str) -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise ArgumentValueError(f"{name}: {error}") from None


class Reader:
    def __init__(self, shards: Shards, chosen: Format | None, scheme: str | None) -> None:
        self._shards, self._format, self._scheme = shards, chosen, scheme

    def is_quantized(self, source: Source) -> bool:
        """Whatever the config says: transformers would take one-byte codes for a float weight."""
        has_codes = source.keys.get("weight") in self._shards.one_byte_keys
        return has_codes or not _MARKS.isdisjoint(source.keys)

    def scheme_for(self, name: str, sources: Sequence[Source], shape: Shape) -> str:
        """That of a quantised layer. Experts share one, which has whatever any of them needs."""
        if "format_version" in sources[0].keys:
            return self._own_scheme(name, sources[0])
        schemes = set()
        for source, tensors in zip(sources, self._read(sources), strict=True):
            with naming(source.name):
                if not (self._format and self._format.is_quantized(tensors)):
                    held = ", ".join(f"{key} ({each.dtype})" for key, each in tensors.items())
                    raise ArgumentValueError(
                        f"it has {held}, which is not a layer as the quantization_config in "
                        "config.json describes one"
                    )
                if unknown := tensors.keys() - {*self._format.keys, "bias"}:
                    raise unsupported(" and ".join(sorted(unknown)))
                schemes.add(self._format.scheme_for((source.name, name), tensors, shape))
        flags = ("has_zero_points", "is_reordered")
        needs: dict[str, Any] = {
            flag: any(getattr(each, flag) for each in schemes) for flag in flags
        }
        scheme, *others = {replace(each, **needs) for each in schemes}
        if others:
            raise unsupported(f"experts in several schemes in {name}")
        return scheme.registered()

    def _own_scheme(self, name: str, source: Source) -> str:
        """A file that does not name it can have either int8 scheme."""
        (tensors,) = self._read([source])
        with naming(source.name):
            stored_form.check_version(tensors, "")
            if name in self._shards.schemes:
                return scheme_named(self._shards.schemes[name]).registered()
            if PAIRS in tensors:
                return "w4a16"
            if "weight_float8" in tensors:
                is_block = checked(tensors, "weight_scale").ndim == tensors["weight_float8"].ndim
                return "fp8-block" if is_block else "fp8"
            is_convolution = checked(tensors, "weight_int8").ndim == 4
        return "w8a16" if self._scheme == "w8a16" and not is_convolution else "w8a8"

    def _read(self, sources: Sequence[Source]) -> list[dict[str, Any]]:
        return self._shards.read([source.keys for source in sources])

    def fill(self, name: str, layer: Any, sources: Sequence[Source]) -> None:
        """The layer has its buffers by now."""
        whole, wanted = layer._parts(), set(range(layer._stack[0]) if layer._stack else ())
        if sources[0].expert is not None and {each.expert for each in sources} != wanted:
            raise ArgumentValueError(
                f"{name}: the config has {len(wanted)} experts, but the files have {len(sources)}"
            )
        for source, tensors in zip(sources, self._read(sources), strict=True):
            parts = whole if source.expert is None else whole.of_expert(source.expert)
            with naming(source.name):
                self._fill_part(layer, parts, source, tensors)

    def _fill_part(self, layer: Any, parts: Parts, source: Source, tensors: Tensors) -> None:
        scheme, dtype = BY_NAME[layer._scheme], layer.weight.dtype
        if parts.bias is not None:
            bias = checked(tensors, "bias", parts.bias.shape)
            parts.bias.copy_(bias if "format_version" in tensors else bias.to(dtype))
        elif "bias" in tensors and tensors["bias"].any():  # GPTQ's tools used to write zeros
            raise ArgumentValueError("it has a bias, but the model's layer has none")
        if not self.is_quantized(source):
            return _fill_from_float(layer, parts, source, checked(tensors, "weight"))
        stored = {name: tensor.to(parts.codes.device) for name, tensor in tensors.items()}
        if self._format and "format_version" not in stored:
            stored = self._format.to_stored(stored, scheme, layer._shape)
        if PAIRS in stored:
            stored[RUNS] = to_runs(unpaired(stored.pop(PAIRS))[..., : layer.in_features])
        for name, own in zip(scheme.buffers, (it for it in parts if it is not None), strict=False):
            own.copy_(checked(stored, name, own.shape))
        return None


def _fill_from_float(layer: Any, parts: Parts, source: Source, weight: Any) -> None:
    if source.half is not None:
        weight = weight.chunk(2, dim=1)[source.half]
    shape = layer._float_shape[::-1] if layer._was_transposed else layer._float_shape
    shape = shape if source.expert is None else layer._shape
    weight = checked({"weight": weight}, "weight", shape).to(layer.weight.dtype)
    if source.expert is None:
        layer._quantize(weight, parts)
    else:
        rounding.fill(BY_NAME[layer._scheme], parts, weight)
