"""Moving `Vector` values to and from arrays, and between lanes.

Each function is called from a kernel with the arguments that follow its first. Lane counts must be
compile-time constants. Loads and stores honour ``NUMBA_BOUNDSCHECK``.
"""

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

from .vector import Emit, Vector, broadcast, common_type, shuffle

LANES = 16  # one cache line of float32
PANEL = 64  # enough independent sums to hide an FMA's latency; rows are padded to a multiple of it
# Two registers of float32, for shaping register tiles.
TWO_REGISTERS = 32 if binding.get_host_cpu_features().get("avx512f") else 16

# An intrinsic's body runs at compile time. It takes Numba types and returns a signature with a
# function that emits the code, or None if the types do not suit.
_builtin: Any = intrinsic(prefer_literal=True)


def _pointer(
    context: Any, builder: Any, array: Any, value: Any, index: list[Any], lanes: int
) -> Any:
    view = context.make_array(array)(context, builder, value)
    if context.enable_boundscheck:
        last = [*index[:-1], builder.add(index[-1], index[-1].type(lanes - 1))]
        cgutils.get_item_pointer(context, builder, array, view, last, boundscheck=True)
    checked = context.enable_boundscheck
    first = cgutils.get_item_pointer(context, builder, array, view, index, boundscheck=checked)
    return builder.bitcast(first, context.get_value_type(Vector(array.dtype, lanes)).as_pointer())


def _indices(context: Any, builder: Any, index: Any, value: Any) -> list[Any]:
    if isinstance(index, types.BaseTuple):
        parts = zip(cgutils.unpack_tuple(builder, value), index, strict=True)
        return [context.cast(builder, part, kind, types.intp) for part, kind in parts]
    return [context.cast(builder, value, index, types.intp)]


@_builtin
def load(_typing: Any, array: Any, index: Any, lanes: Any) -> Any:
    """Read ``lanes`` neighbours along the last axis of a C-ordered array."""
    if array.layout != "C" or not isinstance(lanes, types.IntegerLiteral):
        return None

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        at = _indices(context, builder, index, args[1])
        pointer = _pointer(context, builder, array, args[0], at, lanes.literal_value)
        return builder.load(pointer, align=1)

    return Vector(array.dtype, lanes.literal_value)(array, index, lanes), emit


@_builtin
def store(_typing: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write a vector along the last axis of a C-ordered array of its dtype."""
    if array.layout != "C" or array.dtype != vector.dtype:
        return None

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        at = _indices(context, builder, index, args[1])
        pointer = _pointer(context, builder, array, args[0], at, vector.lanes)
        builder.store(args[2], pointer, align=1)

    return types.none(array, index, vector), emit


@_builtin
def add_to(_typing: Any, array: Any, index: Any, vector: Any) -> Any:
    """Add a float vector to what `store` would overwrite."""
    if array.layout != "C" or array.dtype != vector.dtype:
        return None

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        at = _indices(context, builder, index, args[1])
        pointer = _pointer(context, builder, array, args[0], at, vector.lanes)
        sums = builder.fadd(builder.load(pointer, align=1), args[2], flags=("contract",))
        builder.store(sums, pointer, align=1)

    return types.none(array, index, vector), emit


@_builtin
def full(_typing: Any, like: Any, value: Any, lanes: Any) -> Any:
    """Repeat a scalar, in the dtype of the array or vector ``like``."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    vector = Vector(like.dtype, lanes.literal_value)

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return broadcast(context, builder, args[1], value, vector)

    return vector(like, value, lanes), emit


@_builtin
def lane_numbers(_typing: Any, lanes: Any) -> Any:
    """Return 0, 1, 2, ... as uint64."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    vector = Vector(types.uint64, lanes.literal_value)

    def emit(context: Any, _builder: Any, _signature: Any, _args: Any) -> Any:
        return ir.Constant(context.get_value_type(vector), list(range(vector.lanes)))

    return vector(lanes), emit


@_builtin
def where(_typing: Any, mask: Any, if_true: Any, if_false: Any) -> Any:
    """Choose lane by lane; one of the choices may be a scalar."""
    vector = common_type(if_true, if_false)
    if vector is None:
        return None

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        first = broadcast(context, builder, args[1], if_true, vector)
        second = broadcast(context, builder, args[2], if_false, vector)
        return builder.select(args[0], first, second)

    return vector(mask, if_true, if_false), emit


@_builtin
def pack(_typing: Any, mask: Any) -> Any:
    """Return the uint64 whose bit k is lane k of a mask."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(args[0], ir.IntType(mask.lanes)), ir.IntType(64))

    return types.uint64(mask), emit


@_builtin
def count_ones(_typing: Any, _bits: Any) -> Any:
    """Return the number of bits set in a uint64."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.ctpop(args[0])

    return types.int64(types.uint64), emit


@_builtin
def to_bits(_typing: Any, vector: Any) -> Any:
    """View floats as unsigned integers."""
    result = Vector(types.Integer.from_bitwidth(vector.dtype.bitwidth, signed=False), vector.lanes)
    return result(vector), _bitcast


@_builtin
def from_bits(_typing: Any, vector: Any) -> Any:
    """View unsigned integers as floats."""
    result = Vector(types.Float(f"float{vector.dtype.bitwidth}"), vector.lanes)
    return result(vector), _bitcast


def _bitcast(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.bitcast(args[0], context.get_value_type(signature.return_type))


@_builtin
def to_float(_typing: Any, vector: Any, like: Any) -> Any:
    """Convert integers below 2**31 to the dtype of the array or vector ``like``."""
    result = Vector(like.dtype, vector.lanes)

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        # Before AVX-512, only signed 32-bit lanes convert in one instruction.
        resize = builder.trunc if vector.dtype.bitwidth > 32 else builder.zext
        narrow = resize(args[0], ir.VectorType(ir.IntType(32), vector.lanes))
        return builder.sitofp(narrow, context.get_value_type(result))

    return result(vector, like), emit


@_builtin
def join(_typing: Any, first: Any, second: Any) -> Any:
    """Lay two vectors of one type end to end."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return shuffle(builder, args[0], args[1], list(range(2 * first.lanes)))

    return Vector(first.dtype, 2 * first.lanes)(first, second), emit


def _fold(vector: Vector, combine: Emit) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        value, lanes = args[0], vector.lanes
        while lanes := lanes // 2:
            low = shuffle(builder, value, value, list(range(lanes)))
            high = shuffle(builder, value, value, list(range(lanes, 2 * lanes)))
            value = combine(builder, low, high)
        return builder.extract_element(value, ir.IntType(32)(0))

    return vector.dtype(vector), emit


@_builtin
def total(_typing: Any, vector: Any) -> Any:
    """Add float lanes pairwise."""
    return _fold(vector, ir.IRBuilder.fadd)


@_builtin
def peak(_typing: Any, vector: Any) -> Any:
    """Return the largest float lane."""
    return _fold(vector, lambda emit, a, b: emit.select(emit.fcmp_ordered(">", a, b), a, b))


@_builtin
def transpose_tile(_typing: Any, source: Any, corner: Any, target: Any, to: Any) -> Any:
    """Write the transpose of a `LANES`-square tile. Rows past the source's last repeat that one."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        top, left = _indices(context, builder, corner, args[1])
        shape = context.make_array(source)(context, builder, args[0]).shape
        last = builder.sub(builder.extract_value(shape, 0), top.type(1))
        rows = []
        for k in range(LANES):
            row = builder.add(top, top.type(k))
            row = builder.select(builder.icmp_signed("<", row, last), row, last)
            pointer = _pointer(context, builder, source, args[0], [row, left], LANES)
            rows.append(builder.load(pointer, align=1))
        for size in 1, 2, 4, 8:  # swap the off-diagonal blocks of each size
            upper = [LANES + k - size if k & size else k for k in range(LANES)]
            lower = [pick + size for pick in upper]
            for k in (k for k in range(LANES) if not k & size):
                pair = rows[k], rows[k + size]
                rows[k] = shuffle(builder, *pair, upper)
                rows[k + size] = shuffle(builder, *pair, lower)
        top, left = _indices(context, builder, to, args[3])
        for k, row in enumerate(rows):
            at = [builder.add(top, top.type(k)), left]
            builder.store(row, _pointer(context, builder, target, args[2], at, LANES), align=1)

    return types.none(source, corner, target, to), emit


@_builtin
def scratch(_typing: Any, dtype: Any, rows: Any, columns: Any) -> Any:
    """Return an uninitialised, aligned matrix on the calling function's stack."""
    if not isinstance(rows, types.IntegerLiteral) or not isinstance(columns, types.IntegerLiteral):
        return None
    matrix = types.Array(dtype.dtype, 2, "C")

    def emit(context: Any, builder: Any, _signature: Any, _args: Any) -> Any:
        element = context.get_data_type(matrix.dtype)
        size, shape = context.get_abi_sizeof(element), (rows.literal_value, columns.literal_value)
        with builder.goto_entry_block():
            memory = builder.alloca(element, shape[0] * shape[1])
            memory.align = 64
        view = context.make_array(matrix)(context, builder)
        populate_array(
            view,
            data=memory,
            shape=[cgutils.intp_t(length) for length in shape],
            strides=[cgutils.intp_t(shape[1] * size), cgutils.intp_t(size)],
            itemsize=size,
            meminfo=None,
        )
        return view._getvalue()

    return matrix(dtype, rows, columns), emit
