"""Files that appear whole or not at all."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO


@contextmanager
def write_atomically(path: Path) -> Iterator[BinaryIO]:
    """A file that replaces `path` if the block ends without an error.

    It keeps the old file's permissions and, as far as this user may set them, its owner and group.
    """
    path = path.resolve()
    draft = path.with_name(f".pycutlass-{secrets.token_hex(8)}.tmp")
    try:
        old = path.stat()
    except FileNotFoundError:
        old = None
    try:
        # A replacement stays private until it has the old file's group.
        with open(draft, "xb", opener=partial(os.open, mode=0o600 if old else 0o666)) as file:
            if old:
                for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
                    with suppress(OSError):
                        os.fchown(file.fileno(), owner, group)
                with suppress(OSError):  # some file systems have no modes
                    os.fchmod(file.fileno(), old.st_mode & 0o777)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
