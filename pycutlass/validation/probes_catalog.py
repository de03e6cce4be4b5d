"""Every instruction probe."""

from functools import cache

from pycutlass.validation.probes import Probe
from pycutlass.validation.probes_copy import copy_probes
from pycutlass.validation.probes_scalar import scalar_probes
from pycutlass.validation.probes_tensor_core import tensor_core_probes


@cache
def all_probes() -> tuple[Probe, ...]:
    return (*copy_probes(), *scalar_probes(), *tensor_core_probes())
