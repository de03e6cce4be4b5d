"""Every instruction probe."""

from functools import cache

from pycutlass.validation.probes.copy import copy_probes
from pycutlass.validation.probes.probe import Probe
from pycutlass.validation.probes.scalar import scalar_probes
from pycutlass.validation.probes.tensor_core import tensor_core_probes


@cache
def all_probes() -> tuple[Probe, ...]:
    return (*copy_probes(), *scalar_probes(), *tensor_core_probes())
