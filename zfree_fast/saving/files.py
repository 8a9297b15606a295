"""Writing a file so that a reader, or a crash, finds the old one or the whole new one."""

import io
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

FilePath = str | os.PathLike[str]

_OPEN_FILE = re.compile(r"/dev/(stdout|stderr)|/(?:dev|proc/self)/fd/(\d+)")


def _descriptor(path: FilePath) -> int | None:
    """Return the number of the open file that a path such as ``/dev/stdout`` stands for."""
    found = _OPEN_FILE.fullmatch(os.path.abspath(path))
    return int(found[2] or 1 + (found[1] == "stderr")) if found else None


@contextmanager
def _draft_of(path: FilePath) -> Iterator[tuple[Path, Path]]:
    """Yield a name for a draft, which is removed afterwards, and the file that it is to become."""
    target = Path(os.path.realpath(path))  # a link stays a link
    if target.exists() and not target.is_file():
        raise ValueError(f"{os.fspath(path)} is not a regular file. Give the file's own name.")
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        yield draft, target
    except OSError as error:  # it would name the draft
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
    finally:
        if draft.exists():
            draft.unlink()


@contextmanager
def replacing(path: FilePath) -> Iterator[IO[bytes]]:
    """Yield a file to write, which takes the place of another in one step if all goes well."""
    if (number := _descriptor(path)) is not None:  # Whoever opened it may be appending to it.
        yield (whole := io.BytesIO())
        with open(number, "wb", closefd=False) as stream:
            stream.write(whole.getbuffer())
        return
    with _draft_of(path) as (draft, target):
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)


def check_writable(path: FilePath) -> None:
    """Raise now if `replacing` could not start."""
    if _descriptor(path) is None:
        with _draft_of(path) as (draft, _):
            draft.touch(exist_ok=False)
