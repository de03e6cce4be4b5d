"""A kernel as the planner describes it: a C++ template and the constants that fill it in."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TypeName:
    """A constant that is a C++ type."""

    name: str


@dataclass(frozen=True)
class Enumerator:
    """A constant that is a value of a C++ enum, such as `Activation::relu`."""

    name: str


Constant = bool | int | TypeName | Enumerator


@dataclass(frozen=True)
class Kernel:
    name: str
    header: str  # relative to ptx/
    template: str
    constants: tuple[tuple[str, Constant], ...]
    threads: int
    shared_bytes: int = 0
    cluster_blocks: int = 1
    waits_for_earlier_blocks: bool = False
