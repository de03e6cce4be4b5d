"""Where short paths are kept. Importing this does not import PyTorch."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any

# It takes tensors and returns the result, or None if they do not fit it.
ShortPath = Callable[..., Any]

_MOST_ALIKE = 8


class Paths(OrderedDict[Hashable, tuple[ShortPath, ...]]):
    """A key is quick to make and only narrows the search: each path checks its tensors itself."""

    def __init__(self, most_keys: int) -> None:
        super().__init__()
        self._most_keys = most_keys

    def add(self, key: Hashable, path: ShortPath) -> None:
        if len(self) >= self._most_keys:
            self.popitem(last=False)
        self[key] = (path, *self.get(key, ()))[:_MOST_ALIKE]


CALL_PATHS = Paths(512)
LAYER_PATHS = Paths(4096)  # a model's layers share them, and need a few for each number of tokens
LAYER_SCRIPTS = Paths(256)  # these return what a path for a new number of tokens is made from
