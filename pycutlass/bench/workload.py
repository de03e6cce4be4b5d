"""Whatever can be timed: a product, a convolution or a grouped product."""

from typing import TypeAlias, get_args

from pycutlass.bench.case import Case
from pycutlass.bench.conv_case import ConvCase
from pycutlass.bench.grouped_case import GroupedCase

Workload: TypeAlias = Case | ConvCase | GroupedCase

OPERATIONS: dict[str, type[Workload]] = {kind.operation: kind for kind in get_args(Workload)}
