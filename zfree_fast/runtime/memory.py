"""Refusing work that would run out of memory part of the way through."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from ..kernels.device import CPU, Device

_TRIFLING = 1 << 26  # bytes that are not worth the time to ask about

# Where Linux states a limit, and then what is in use of it: a file, and the pattern of a figure.
_LIMITS = (
    (("/proc/meminfo", r"(?:MemAvailable|SwapFree): *(\d+)( kB)"), None),
    (
        ("/proc/self/limits", r"Max address space *(\d+)()"),
        ("/proc/self/status", r"VmSize:\s*(\d+)( kB)"),
    ),
)
# For each version of cgroups: its line in /proc/self/cgroup, its root, and the same two things.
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


def _stated(path: str, pattern: str) -> list[int]:
    return [int(figure) * (1024 if unit else 1) for figure, unit in _found(path, pattern)]


def _cgroup_limits() -> Iterator[tuple[tuple[str, str], tuple[str, str]]]:
    """Yield rows as in `_LIMITS` for this process's cgroup, and for each one that it lies in."""
    for line, root, limit, used in _CGROUPS:
        own = PurePosixPath(*_found("/proc/self/cgroup", line)[:1] or "/")
        for group in own, *own.parents:
            yield (f"{root}{group}/{limit}", r"(\d+)()"), (f"{root}{group}/memory.stat", used)


def available_bytes() -> float:
    """Return the most that this process could allocate and use, or infinity if that is unknown."""
    limits = [
        sum(figures) - (sum(_stated(*used)) if used else 0)
        for limit, used in (*_LIMITS, *_cgroup_limits())
        if (figures := _stated(*limit))
    ]
    with suppress(AttributeError, ValueError):  # Windows has no sysconf, and never overcommits
        limits = limits or [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    return min(limits, default=math.inf)


def require_memory(n_bytes: int, work: str, advice: str, device: Device = CPU) -> None:
    """Raise a `MemoryError` that names some work, its size and what to do, unless it would fit."""
    if n_bytes < _TRIFLING:
        return
    need = f"{work} needs about {n_bytes / 1e9:,.1f} GB of memory"
    if device.is_gpu:
        if not device.can_keep(n_bytes // 2):  # that asks for twice as much to be free
            raise MemoryError(f"{need}, which is more than the GPU has free. {advice}")
    elif n_bytes > (available := available_bytes()):
        raise MemoryError(f"{need}, but {available / 1e9:,.1f} GB is available. {advice}")


def require_result(shape: tuple[int, ...], cell_bytes: int) -> None:
    """Do `require_memory` for an array, given what each cell takes while it is being made."""
    sizes = tuple(map(int, shape))
    advice = "Ask for fewer rows at a time."
    require_memory(math.prod(sizes) * cell_bytes, f"A result of shape {sizes}", advice)
