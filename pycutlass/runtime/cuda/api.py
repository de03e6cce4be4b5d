"""The CUDA driver's calls that PyCUDA lacks, with their status codes as exceptions."""

from typing import Any

from cuda.bindings import driver

from pycutlass.model.errors import DeviceError, DeviceMemoryError

cu: Any = driver
SUCCESS = cu.CUresult.CUDA_SUCCESS


def checked(returned: tuple[Any, ...]) -> Any:
    """The first value after the status, if there is one."""
    status = returned[0]
    if status == SUCCESS:
        return returned[1] if len(returned) > 1 else None
    raise error_for(status)


def error_for(code: int) -> Exception:
    status = cu.CUresult(code)
    if status == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        return DeviceMemoryError("the GPU is out of memory; free some, or use smaller operands")
    explanation = cu.cuGetErrorString(status)[1] or b"no explanation"
    return DeviceError(f"the CUDA driver reported {status.name}: {explanation.decode()}")
