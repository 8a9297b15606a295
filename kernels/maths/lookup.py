"""Looking up one of eight 16-bit words, or zero, for each lane: one shuffle of bytes on x86."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from ..jit import inline
from ..numba_private import CPU_FEATURES, cgutils
from .simd import where
from .vector import Lanes, Vector, shuffle

WORDS = 8
_SHUFFLES = ("+avx512bw", "avx512.pshuf.b.512", 32), ("+avx2", "avx2.pshuf.b", 16)
_SHUFFLE = next((each[1:] for each in _SHUFFLES if each[0] in CPU_FEATURES), None)
IS_QUICK = _SHUFFLE is not None

_FIRST, _NEXT, _NOTHING = 0x0100, 0x0202, 0x8080  # the bytes to take


@inline
def selectors(places: Lanes) -> Lanes:
    """Return what `lookup` takes for some uint16 places. Those past the last word select zero."""
    return where(places < WORDS, places * _NEXT + _FIRST, _NOTHING)


def _by_bytes(builder: Any, words: Any, chosen: Any, name: str, lanes: int) -> Any:
    octets = ir.VectorType(ir.IntType(8), 2 * lanes)
    kind = ir.FunctionType(octets, [octets, octets])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.x86.{name}")
    table, parts = shuffle(builder, words, words, [k % WORDS for k in range(lanes)]), []
    for first in range(0, chosen.type.count, lanes):
        part = shuffle(builder, chosen, chosen, list(range(first, first + lanes)))
        picked = builder.call(function, [builder.bitcast(each, octets) for each in (table, part)])
        parts.append(builder.bitcast(picked, part.type))
    while len(parts) > 1:
        both = list(range(2 * parts[0].type.count))
        parts = [shuffle(builder, parts[k], parts[k + 1], both) for k in range(0, len(parts), 2)]
    return parts[0]


def _by_comparing(builder: Any, words: Any, chosen: Any) -> Any:
    lanes, result = chosen.type.count, ir.Constant(chosen.type, None)
    for place in range(WORDS):
        own = ir.Constant(chosen.type, [place * _NEXT + _FIRST] * lanes)
        word = shuffle(builder, words, words, [place] * lanes)
        result = builder.select(builder.icmp_unsigned("==", chosen, own), word, result)
    return result


@intrinsic
def lookup(_typing: Any, words: Any, chosen: Any) -> Any:
    """Return the words that 32 or 64 `selectors` choose."""
    if words != Vector(types.uint16, WORDS) or chosen.dtype != types.uint16:
        return None

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        if _SHUFFLE is None:
            return _by_comparing(builder, args[0], args[1])
        return _by_bytes(builder, args[0], args[1], *_SHUFFLE)

    return chosen(words, chosen), emit


@intrinsic
def low_words(_typing: Any, vector: Any) -> Any:
    """Keep the lowest 16 bits of each integer lane."""
    result = Vector(types.uint16, vector.lanes)

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.trunc(args[0], context.get_value_type(result))

    return result(vector), emit
