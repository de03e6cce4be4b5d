"""JAX's arrays. This is loaded only once such an array is seen."""

from typing import Any

import jax
from numpy.typing import NDArray

from pycutlass.model.errors import ArgumentTypeError, DeviceMemoryError
from pycutlass.model.types import DType
from pycutlass.model.view import dense_strides
from pycutlass.runtime.arrays.host import HostKind
from pycutlass.runtime.arrays.kind import Description, DeviceKind, dlpack_stream
from pycutlass.runtime.driver import Driver


def check_result_type(dtype: DType) -> None:
    if jax.dtypes.canonicalize_dtype(dtype) != dtype:
        raise ArgumentTypeError(f"JAX has no {dtype.name} until jax_enable_x64 is set")


class JaxHostKind(HostKind):
    def from_numpy(self, array: NDArray[Any], like: Any) -> Any:
        check_result_type(array.dtype)
        return jax.device_put(array, like.device)

    def is_writable(self, value: Any) -> bool:
        return False


class JaxKind(DeviceKind):
    strides_count_elements = True

    def describe(self, value: Any) -> tuple[Description, Any]:
        if isinstance(value, jax.core.Tracer):
            raise TypeError("it is being traced; call quantize, pack and plan outside jax.jit")
        if all(device.platform == "cpu" for device in value.devices()):
            return JAX_HOST.describe(value)
        from cuda.core.utils import StridedMemoryView

        view = StridedMemoryView.from_dlpack(value, dlpack_stream(0))
        strides = view.strides or dense_strides(value.shape, 1)
        return (self, value.dtype, value.shape, strides, view.device_id, view.ptr & 15), view.ptr

    def is_writable(self, value: Any) -> bool:
        return False

    def borrow(self, value: Any, address: int, stream: int) -> tuple[int, object]:
        value.__dlpack__(stream=dlpack_stream(stream))
        return address, value

    def lend(self, value: Any, stream: int) -> bool:
        return True  # `give_back` has waited

    def give_back(self, value: Any, stream: int, is_written: bool) -> None:
        """JAX hides its stream, and may donate an input's memory as soon as the call returns.

        Holding its capsule instead would have JAX refuse donations until we let go.
        """
        from pycutlass.runtime.cuda.streams import wait_on_host

        wait_on_host(stream)

    def empty(
        self, like: Any, shape: tuple[int, ...], dtype: DType, driver: Driver, stream: int
    ) -> tuple[Any, int]:
        check_result_type(dtype)
        try:
            array = jax.numpy.empty(shape, dtype, device=like.device)
            return array, self.describe(array)[1]
        except (jax.errors.JaxRuntimeError, ValueError) as error:
            raise DeviceMemoryError(f"JAX could not make the result: {error}") from None


JAX_HOST = JaxHostKind()
JAX = JaxKind()
