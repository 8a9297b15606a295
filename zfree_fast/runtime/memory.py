"""Refusing work that would run out of memory part of the way through."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from ..kernels.device import CPU, Device

_UNCHECKED_BYTES = 1 << 26  # A smaller allocation is not worth the time of a check.


class _Figure(NamedTuple):
    """Where Linux states an amount of memory. The pattern's groups are the number and any unit."""

    path: str
    pattern: str

    def read(self) -> list[int]:
        found = _found(self.path, self.pattern)
        return [int(number) * (1024 if unit else 1) for number, unit in found]


# Each row has a limit, and then how much of it is in use.
_LIMITS = (
    (_Figure("/proc/meminfo", r"(?:MemAvailable|SwapFree): *(\d+)( kB)"), None),
    (
        _Figure("/proc/self/limits", r"Max address space *(\d+)()"),
        _Figure("/proc/self/status", r"VmSize:\s*(\d+)( kB)"),
    ),
)
# Each version of cgroups has a pattern for its line in /proc/self/cgroup, a root, a file with the
# limit, and a pattern for the memory in use.
_CGROUPS = (
    (r"(?m)^0::(.*)", "/sys/fs/cgroup", "memory.max", r"\banon (\d+)()"),
    (
        r"[:,]memory(?:,.*)?:(.*)",
        "/sys/fs/cgroup/memory",
        "memory.limit_in_bytes",
        r"\btotal_rss (\d+)()",
    ),
)


def _found(path: str, pattern: str) -> list[Any]:
    with suppress(OSError):
        return re.findall(pattern, Path(path).read_text())
    return []


def _cgroup_limits() -> Iterator[tuple[_Figure, _Figure]]:
    """Yield rows as in `_LIMITS` for this process's cgroup, and for each one that it lies in."""
    for line, root, limit, used in _CGROUPS:
        own = PurePosixPath(*_found("/proc/self/cgroup", line)[:1] or "/")
        for group in own, *own.parents:
            folder = f"{root}{group}"
            yield _Figure(f"{folder}/{limit}", r"(\d+)()"), _Figure(f"{folder}/memory.stat", used)


def available_bytes() -> float:
    """Return the most that this process could allocate and use, or infinity if that is unknown."""
    limits = [
        sum(figures) - (sum(used.read()) if used else 0)
        for limit, used in (*_LIMITS, *_cgroup_limits())
        if (figures := limit.read())
    ]
    with suppress(AttributeError, ValueError):  # Windows has no sysconf, and never overcommits.
        limits = limits or [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    return min(limits, default=math.inf)


def require_memory(n_bytes: int, work: str, advice: str, device: Device = CPU) -> None:
    """Raise a `MemoryError` that names some work, its size and what to do, unless it would fit."""
    if n_bytes < _UNCHECKED_BYTES:
        return
    need = f"{work} needs about {n_bytes / 1e9:,.1f} GB of memory"
    if device.is_gpu:
        if not device.can_keep(n_bytes // 2):  # `can_keep` asks for twice as much to be free.
            raise MemoryError(f"{need}, which is more than the GPU has free. {advice}")
    elif n_bytes > (available := available_bytes()):
        raise MemoryError(f"{need}, but {available / 1e9:,.1f} GB is available. {advice}")


def require_result(shape: tuple[int, ...], cell_bytes: int) -> None:
    """Raise a `MemoryError` unless a result would fit, at ``cell_bytes`` while it is made."""
    sizes = tuple(map(int, shape))
    advice = "Ask for fewer rows at a time."
    require_memory(math.prod(sizes) * cell_bytes, f"A result of shape {sizes}", advice)
