"""An ``.npz`` file of arrays and a JSON header: written atomically, and read with checks."""

import json
import math
from functools import lru_cache
from io import BytesIO
from typing import IO, Any
from zipfile import BadZipFile, ZipFile

import numpy as np
from numpy.lib import format as npy

from ..kernels.layout import Array
from .files import FilePath, replacing

FORMAT = "zfree_fast"
# Raise this for anything that an earlier release would not read whole, and go on reading every
# earlier version: tests/saved/ has files of each.
VERSION = 3
KINDS = "biufSUmM"  # of dtype: booleans, numbers, text and times
_PIECE_BYTES = 1 << 18


@lru_cache(64)
def _layout(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """Parse an entry's header, which is slow. Most columns' categories have the same one."""
    return npy.read_array_header_1_0(BytesIO(header))


def write(path: FilePath, header: dict[str, Any], arrays: dict[str, Array]) -> None:
    """Replace a file in one step, so that a reader or a crash finds the old one or the new."""
    text = json.dumps({"format": FORMAT, "version": VERSION, **header}, allow_nan=False)
    entries: dict[str, Any] = {"header": np.bytes_(text), **arrays}
    with replacing(path) as file:
        np.savez(file, **entries)


class Archive:
    """An open file whose header is of a version that this release reads."""

    def __init__(self, file: IO[bytes]) -> None:
        try:
            self._zip = ZipFile(file)
        except BadZipFile as error:
            raise ValueError("It is cut off, or is not an .npz file.") from error
        header = None
        if "header.npy" in self._zip.namelist() and (text := self.array("header")).ndim == 0:
            header = json.loads(text.item()) if text.dtype.kind == "S" else None
        if not isinstance(header, dict) or header.get("format") != FORMAT:
            raise ValueError("It is not a model that zfree_fast saved.")
        if type(version := header["version"]) is not int or version < 1:
            raise ValueError(f"Its format version is {version!r}, which does not exist.")
        if version > VERSION:
            raise ValueError(
                f"Its format version is {version}, and this release reads up to {VERSION}. "
                "Upgrade zfree_fast."
            )
        self.header: dict[str, Any] = header

    def array(self, name: str) -> Array:
        """Return an entry in this machine's byte order, after checking its size and checksum."""
        info = self._zip.getinfo(f"{name}.npy")
        with self._zip.open(info) as entry:
            npy.read_magic(entry)
            length = entry.read(2)
            shape, is_fortran, dtype = _layout(
                length + entry.read(int.from_bytes(length, "little"))
            )
            # Before any allocation. It also makes the read end where zipfile tests the checksum.
            size = entry.tell() + math.prod(shape) * dtype.itemsize
            if dtype.kind not in KINDS or not dtype.itemsize or size != info.file_size:
                raise ValueError(f"Its entry {name} is damaged, or is not a plain array.")
            array = np.empty(shape, dtype, "F" if is_fortran else "C")
            octets = array.reshape(-1, order="A").view(np.uint8)
            for start in range(0, len(octets), _PIECE_BYTES):
                piece = octets[start : start + _PIECE_BYTES]
                piece.data[:] = entry.read(len(piece))
        return array.astype(dtype.newbyteorder("="), copy=False)
