"""A checkpoint's files. Tensors are mapped, not read, so memory holds only those in use."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from safetensors import SafetensorError, safe_open

from pycutlass.model.errors import ArgumentValueError

SCHEMES_KEY = "pycutlass_schemes"  # in a file's metadata: those of the layers in our own form


class Shards:
    def __init__(self, paths: Sequence[str]) -> None:
        self.paths_by_key: dict[str, str] = {}
        self.schemes: dict[str, str] = {}
        self.one_byte_keys: set[str] = set()
        self._pickled: dict[str, Any] = {}
        for path in map(str, paths):
            try:
                self.paths_by_key |= dict.fromkeys(self._keys_in(path), path)
            except (SafetensorError, RuntimeError, EOFError) as error:
                raise ArgumentValueError(
                    f"{path} is cut short or damaged ({error}); fetch it again"
                ) from None

    def _keys_in(self, path: str) -> list[str]:
        """Empty tensors are left out: see `stored_form.add_loud_weight`."""
        if not path.endswith(".safetensors"):
            self._pickled |= (tensors := torch.load(path, "cpu", weights_only=True, mmap=True))
            self.one_byte_keys.update(key for key in tensors if tensors[key].itemsize == 1)
            return list(tensors)
        with safe_open(path, "pt") as file:
            self.schemes |= json.loads((file.metadata() or {}).get(SCHEMES_KEY, "{}"))
            slices = {key: file.get_slice(key) for key in list(file.keys())}
            types = {key: it.get_dtype() for key, it in slices.items() if 0 not in it.get_shape()}
        self.one_byte_keys.update(key for key in types if types[key][1:2] == "8")
        return list(types)

    def read(self, layers: Sequence[Mapping[str, str]]) -> list[dict[str, Any]]:
        """Each layer's tensors, from their keys. A file stays mapped until they are dropped."""
        tensors, by_path = {}, defaultdict(list)
        for key in (key for layer in layers for key in layer.values()):
            if key in self._pickled:
                tensors[key] = self._pickled[key]
            else:
                by_path[self.paths_by_key[key]].append(key)
        for path, keys in by_path.items():
            with safe_open(path, "pt") as file:
                tensors |= {key: file.get_tensor(key) for key in keys}
        return [{name: tensors[key] for name, key in layer.items()} for layer in layers]
