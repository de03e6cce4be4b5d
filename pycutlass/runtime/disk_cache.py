"""Compiled kernels on disk, safe against races, kills and damage.

An entry is the SHA-256 of its content followed by the content. It is published by renaming.
"""

import hashlib
import os
import threading
import warnings
from collections.abc import Callable
from pathlib import Path

import platformdirs

from pycutlass.runtime.atomic import write_atomically

_DIGEST_BYTES = hashlib.sha256().digest_size
_building: dict[str, threading.Lock] = {}
os.register_at_fork(after_in_child=_building.clear)


def cache_folder() -> Path:
    folder = os.environ.get("PYCUTLASS_CACHE_DIR") or platformdirs.user_cache_dir("pycutlass")
    return Path(os.path.expanduser(folder))


def cached(key: str, build: Callable[[], bytes], folder: str = "kernels") -> bytes:
    """What `build` returns, built only if no sound entry for `key` is stored.

    If another thread is building it, this waits for that one.
    """
    path = cache_folder() / folder / hashlib.sha256(key.encode()).hexdigest()
    with _building.setdefault(path.name, threading.Lock()):
        return _read_or_build(path, build)


def _read_or_build(path: Path, build: Callable[[], bytes]) -> bytes:
    try:
        entry = path.read_bytes()
    except OSError:
        entry = b""
    content = entry[_DIGEST_BYTES:]
    if hashlib.sha256(content).digest() == entry[:_DIGEST_BYTES]:
        return content
    content = build()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with write_atomically(path) as file:
            file.write(hashlib.sha256(content).digest() + content)
    except OSError as error:
        warnings.warn(
            f"cannot keep compiled kernels in {path.parent} ({error.strerror}), so every process "
            "compiles again; set PYCUTLASS_CACHE_DIR to a writable folder",
            stacklevel=1,
        )
    return content
