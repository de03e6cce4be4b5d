"""`torch.nn.Conv2d` in int8."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import torch

from pycutlass.model.errors import ArgumentValueError
from pycutlass.torch import rounding
from pycutlass.torch.fakes import padded_sides
from pycutlass.torch.filter_rounding import round_filters
from pycutlass.torch.linear import call_in_trace, check_tensor
from pycutlass.torch.quantized_layer import QuantizedLayer, check_counts, check_float_layer
from pycutlass.torch.recording import Recording
from pycutlass.torch.running import Recipe, run
from pycutlass.torch.schemes import SCHEMES, Parts

Pair = tuple[int, int]


class _Options(NamedTuple):
    stride: Pair
    padding: tuple[int, ...]
    dilation: Pair
    groups: int
    channels_last: bool
    outputs: int  # so that layers of different widths do not search each other's paths


class Conv2d(QuantizedLayer, torch.nn.Conv2d):
    """int8 weights with a scale for each output channel. Each image is quantised as it arrives."""

    padding_mode, transposed, output_padding = "zeros", False, (0, 0)

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int | Pair,
        stride: int | Pair = 1,
        padding: int | Pair | str = 0,
        dilation: int | Pair = 1,
        groups: int = 1,
        bias: bool = True,
        *,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        """A layer of zeros, to load a `state_dict` into. `dtype` is the float layer's."""
        check_counts(in_channels=in_channels, out_channels=out_channels, groups=groups)
        if in_channels % groups or out_channels % groups:
            raise ArgumentValueError(
                f"groups is {groups}; it must divide {in_channels} and {out_channels}, the channels"
            )
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size = _pair("kernel_size", kernel_size)
        super().__init__(bias, "w8a8", device, dtype)
        self.stride, self.dilation = _pair("stride", stride), _pair("dilation", dilation)
        self.padding = padding if padding in ("same", "valid") else _pair("padding", padding, 0)
        if padding == "same" and self.stride != (1, 1):
            raise ArgumentValueError(f"padding 'same' needs a stride of 1, not {stride}")

    @classmethod
    def from_float(cls, layer: Any) -> Self:
        """A quantised copy of a `torch.nn.Conv2d`, on its device."""
        check_float_layer(layer, torch.nn.Conv2d)
        if layer.padding_mode != "zeros":
            raise ArgumentValueError(f"its padding_mode is {layer.padding_mode!r}, not 'zeros'")
        out_channels, group_channels, *kernel_size = layer.weight.shape
        copy = cls(
            group_channels * layer.groups,
            out_channels,
            tuple(kernel_size),
            layer.stride,
            layer.padding,
            layer.dilation,
            layer.groups,
            layer.bias is not None,
            device=layer.weight.device,
        )
        copy._mark(layer.weight.dtype, layer.weight.device)
        copy._copy_from(layer.weight, layer.bias)
        return copy

    @property
    def _shape(self) -> tuple[int, ...]:
        """Channels come last in the shape itself, because safetensors stores no strides."""
        return self.out_channels, *self.kernel_size, self.in_channels // self.groups

    @property
    def _float_shape(self) -> tuple[int, ...]:
        return self.out_channels, self.in_channels // self.groups, *self.kernel_size

    def _quantize(self, weight: Any, parts: Parts) -> None:
        rounding.fill(SCHEMES["w8a8"], parts, weight.permute(0, 2, 3, 1), round_filters)

    def _dequantized(self, dtype: Any) -> Any:
        return _filters(self.weight_int8, self.weight_scale, dtype).permute(0, 3, 1, 2)

    def forward(self, input: Any) -> Any:  # PyTorch's name for it, which callers may use
        if isinstance(input, torch.fx.Proxy):
            return call_in_trace(self, input)
        if type(input) is not torch.Tensor:
            check_tensor(input)
        if input.ndim == 3:
            self._check(input)
            return self.forward(input[None])[0]
        options, images = self._prepared(input)
        result = run(_CONVOLUTION, options, images, *self._weights())
        return self._in_training(result) if self.training else result

    def _with_norm(self, norm: Any, has_relu: bool, input: Any) -> Any:
        """`norm(self(input))` in one pass, for a BatchNorm2d in eval mode; or else None."""
        if input.ndim != 4:
            return None
        options, images = self._prepared(input)
        learned = norm.weight.detach(), norm.bias.detach()
        tensors = (images, *self._weights(), *learned, norm.running_mean, norm.running_var)
        return run(_NORMALIZED, (options, float(norm.eps), has_relu), *tensors)

    def _check(self, input: Any) -> None:
        if input.ndim not in (3, 4) or input.shape[-3] != self.in_channels:
            raise ArgumentValueError(
                f"the input has shape {tuple(input.shape)}, but the layer takes "
                f"(N, {self.in_channels}, H, W) or ({self.in_channels}, H, W)"
            )

    def _prepared(self, images: Any) -> tuple[_Options, Any]:
        """With the images dense, in the memory format that the result is to have."""
        self._check(images)
        is_last = _is_channels_last(images)
        geometry = self.stride, self._flat_padding(), self.dilation, self.groups
        memory_format = torch.channels_last if is_last else torch.contiguous_format
        options = _Options(*geometry, is_last, self.out_channels)
        return options, images.contiguous(memory_format=memory_format)

    def _flat_padding(self) -> tuple[int, ...]:
        if not isinstance(self.padding, str):
            return self.padding
        if self.padding == "valid":
            return (0, 0)
        rows, columns = (self.dilation[axis] * (self.kernel_size[axis] - 1) for axis in (0, 1))
        return (rows // 2, rows - rows // 2, columns // 2, columns - columns // 2)

    def extra_repr(self) -> str:
        return (
            f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}, "
            f"stride={self.stride}, padding={self.padding!r}, dilation={self.dilation}, "
            f"groups={self.groups}, bias={self._own_bias is not None}, int8"
        )


def _convolve(
    operators: Any, options: _Options, images: Any, weight: Any, scale: Any, bias: Any = None
) -> Any:
    quantized = _quantized(operators, options, images)
    return _product(operators, options, images, quantized, weight, scale_w=scale, bias=bias)


def _convolve_and_normalize(
    recording: Recording, options: tuple[_Options, float, bool], images: Any, *weights: Any
) -> Any:
    own_options, epsilon, has_relu = options
    weight, scale, *own_bias, gain, shift, mean, variance = weights
    quantized = _quantized(recording, own_options, images)
    norm = {"gain": gain, "shift": shift, "mean": mean, "variance": variance, "epsilon": epsilon}
    scale, bias = recording.fold_norm(scale=scale, bias=own_bias[0] if own_bias else 0.0, **norm)
    epilogue = {"scale_w": scale, "bias": bias, "activation": "relu" if has_relu else None}
    return _product(recording, own_options, images, quantized, weight, **epilogue)


def _filters(codes: Any, scales: Any, dtype: Any) -> Any:
    return (codes * scales.view(-1, 1, 1, 1)).to(dtype)


def _backward(
    options: _Options, gradient: Any, needed: Sequence[bool], images: Any, *weights: Any
) -> Any:
    """The images' is a convolution too: of the spread-out gradient, with the filters turned."""
    results: list[Any] = [None] * len(needed)
    if len(weights) == 3 and needed[-1]:
        results[-1] = gradient.sum((0, 2, 3), dtype=weights[-1].dtype)
    if not needed[0]:
        return results
    filters = _filters(weights[0], weights[1], gradient.dtype).unflatten(0, (options.groups, -1))
    turned = filters.flip(2, 3).permute(0, 4, 1, 2, 3).flatten(0, 1)
    (top, bottom), (left, right) = padded_sides(options.padding)
    height, width = images.shape[2] + top + bottom, images.shape[3] + left + right
    rows, columns = (options.dilation[axis] * (turned.shape[2 + axis] - 1) for axis in (0, 1))
    spread = gradient.new_zeros(*gradient.shape[:2], height - rows, width - columns)
    spread[..., :: options.stride[0], :: options.stride[1]] = gradient
    padded = torch.ops.pycutlass.conv2d(
        spread, turned, padding=(rows, columns), dilation=options.dilation, groups=options.groups
    )
    results[0] = padded[..., top : height - bottom, left : width - right]
    return results


_CONVOLUTION = Recipe("conv2d", _convolve, _backward, keeps_input=True)
_NORMALIZED = Recipe("conv2d", _convolve_and_normalize, has_operators=False)


def _quantized(operators: Any, options: _Options, images: Any) -> tuple[Any, Any]:
    """An image is one row in either format. For the operator, a compiler can turn it cheaply."""
    if isinstance(operators, Recording) and not options.channels_last:
        codes, scales = operators.quantize(images.flatten(1))
        return codes.view(images.shape), scales.view(-1)
    pixels = images.permute(0, 2, 3, 1)
    codes, scales = operators.quantize(pixels.flatten(1))
    return codes.view(pixels.shape).permute(0, 3, 1, 2), scales.view(-1)


def _product(
    operators: Any,
    options: _Options,
    images: Any,
    quantized: tuple[Any, Any],
    weight: Any,
    **epilogue: Any,
) -> Any:
    """The result has the input's memory format, as PyTorch's has: models call `.view` on it."""
    arguments = options._asdict()
    is_last, _ = arguments.pop("channels_last"), arguments.pop("outputs")
    (codes, scales), filters = quantized, weight.permute(0, 3, 1, 2)
    arguments |= {"scale_x": scales, "out_dtype": images.dtype, **epilogue}
    if isinstance(operators, Recording):
        return operators.conv2d(codes, filters, channels_last=is_last, **arguments)
    result = operators.conv2d(codes, filters, **arguments)
    # `contiguous` would keep the strides of dimensions of 1, which the next layer reads.
    return result if is_last else result.flatten().view(result.shape)


def _is_channels_last(images: Any) -> bool:
    """As PyTorch's convolutions judge it: by every stride, even that of a dimension of 1."""
    _, channels, height, width = images.shape
    image, channel, row, column = images.stride()
    return bool(
        channel > 0
        and column >= channel * channels
        and row >= column * width
        and image >= row * height
        and channels * height * width > 1  # an image of one number is in both formats
    )


def _pair(name: str, value: Any, least: int = 1) -> Pair:
    match value:
        case int(both) | (int(both),) if both >= least:
            return both, both
        case (int(rows), int(columns)) if min(rows, columns) >= least:
            return rows, columns
    raise ArgumentValueError(f"{name} is {value!r}; use an int of at least {least}, or a pair")
