"""The kernels that `pycutlass tune` found fastest."""

from pycutlass.model.device import DeviceInfo
from pycutlass.model.problem import Problem


def tuned_kernel(problem: Problem, device: DeviceInfo) -> str | None:
    return None
