"""Telling whether two processes, perhaps on two machines, see the same folder."""

import os
import socket
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

MARKER = ".cameleer-folder"


def identity_of(folder: Path, *, on_one_machine: bool) -> str:
    """The same wherever the folder is mounted, and another for a copy or a namesake on another machine."""
    try:
        if on_one_machine:
            status = folder.stat()
            return f"{status.st_dev}:{status.st_ino}"
        with suppress(OSError):
            os.close(os.open(folder / MARKER, os.O_CREAT | os.O_EXCL, 0o644))
        status = (folder / MARKER).stat()
    except OSError:  # The folder is missing, or cannot be written to.
        return f"{socket.gethostname()}:{folder.resolve()}"
    return f"{status.st_ino}.{status.st_mtime_ns}"


def key_of(name: str) -> str:
    """A file's name, short and plain enough for the store."""
    return sha256(os.fsencode(name)).hexdigest()[:32]
