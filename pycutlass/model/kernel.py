"""A kernel as the planner describes it: a C++ template and the constants that fill it in."""

from dataclasses import dataclass
from typing import NamedTuple

from pycutlass.model.epilogue import Node


@dataclass(frozen=True)
class TypeName:
    """A constant that is a C++ type."""

    name: str


@dataclass(frozen=True)
class Enumerator:
    """A constant that is a value of a C++ enum, such as `Activation::relu`."""

    name: str


class Functor(NamedTuple):
    """A constant that is an epilogue's expression."""

    root: Node
    math: str


Constant = bool | int | TypeName | Enumerator | Functor


@dataclass(frozen=True)
class Kernel:
    name: str
    header: str  # relative to ptx/
    template: str
    parameters: str  # a struct of ptx/core/parameters.cuh
    constants: tuple[tuple[str, Constant], ...]
    threads: int
    shared_bytes: int = 0
    cluster_blocks: int = 1
