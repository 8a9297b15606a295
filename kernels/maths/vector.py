"""A SIMD vector type for Numba, with NumPy's operators.

A ``Vector`` is an LLVM vector, so a kernel written with it is vectorised by construction. LLVM
splits it over whatever registers the processor has: 64 float32 lanes are four AVX-512 or eight AVX2
registers. A scalar operand takes the vector's dtype, so a literal never promotes to float64.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

# What annotations call a value of type `Vector`. It exists in compiled code only.
Lanes = Any


class Vector(types.Type):
    """The Numba type of ``lanes`` numbers of one ``dtype``."""

    def __init__(self, dtype: types.Type, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(name=f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def shuffle(builder: ir.IRBuilder, first: ir.Value, second: ir.Value, picks: list[int]) -> ir.Value:
    """Emit the chosen lanes of two vectors laid end to end."""
    mask = ir.Constant(ir.VectorType(ir.IntType(32), len(picks)), picks)
    return builder.shuffle_vector(first, second, mask)


def broadcast(
    context: Any, builder: ir.IRBuilder, value: ir.Value, source: types.Type, vector: Vector
) -> ir.Value:
    """Emit ``value``, a scalar or already a vector, as a ``vector``."""
    if isinstance(source, Vector):
        return value
    blank = ir.Constant(context.get_value_type(vector), ir.Undefined)
    scalar = context.cast(builder, value, source, vector.dtype)
    first = builder.insert_element(blank, scalar, ir.IntType(32)(0))
    return shuffle(builder, first, blank, [0] * vector.lanes)


def common_type(*operands: types.Type) -> Vector | None:
    """Return the one vector type among operands that are otherwise scalars."""
    vectors = {operand for operand in operands if isinstance(operand, Vector)}
    if len(vectors) == 1 and all(isinstance(each, Vector | types.Number) for each in operands):
        return vectors.pop()
    return None


Emit = Callable[[ir.IRBuilder, ir.Value, ir.Value], ir.Value]


def _define(function: Any, on_floats: Emit | None, on_ints: Emit | None, mask: bool) -> None:
    def emitter(vector: Vector) -> Emit | None:
        return on_floats if isinstance(vector.dtype, types.Float) else on_ints

    def typer(left: types.Type, right: types.Type) -> Vector | None:
        vector = common_type(left, right)
        if vector is None or emitter(vector) is None:
            return None
        return Vector(types.boolean, vector.lanes) if mask else vector

    def lower(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        vector = common_type(*signature.args)
        assert vector is not None
        emit = emitter(vector)
        assert emit is not None
        pairs = zip(args, signature.args, strict=True)
        return emit(builder, *(broadcast(context, builder, *pair, vector) for pair in pairs))

    type_callable(function)(lambda _context: typer)
    for operands in (Vector, Vector), (Vector, types.Number), (types.Number, Vector):
        lower_builtin(function, *operands)(lower)


def _instruction(name: str, **options: Any) -> Emit:
    return lambda builder, left, right: getattr(builder, name)(left, right, **options)


def _comparison(symbol: str, *, on_floats: bool) -> Emit:
    ordering = "fcmp_unordered" if symbol == "!=" else "fcmp_ordered"  # only != is true of NaN
    compare = ordering if on_floats else "icmp_unsigned"
    return lambda builder, left, right: getattr(builder, compare)(symbol, left, right)


def _define_operators() -> None:
    # Integer vectors are unsigned. "contract" lets a product and a sum become one instruction.
    for name, on_floats, on_ints in (
        ("add", "fadd", "add"),
        ("sub", "fsub", "sub"),
        ("mul", "fmul", "mul"),
        ("truediv", "fdiv", None),
        ("and", None, "and_"),
        ("or", None, "or_"),
        ("xor", None, "xor"),
        ("lshift", None, "shl"),
        ("rshift", None, "lshr"),
    ):
        for prefix in "", "i":
            _define(
                getattr(operator, f"__{prefix}{name}__"),
                _instruction(on_floats, flags=("contract",)) if on_floats else None,
                _instruction(on_ints) if on_ints else None,
                mask=False,
            )
    for name, symbol in ("lt", "<"), ("gt", ">"), ("ne", "!="):
        comparisons = _comparison(symbol, on_floats=True), _comparison(symbol, on_floats=False)
        _define(getattr(operator, name), *comparisons, mask=True)


_define_operators()


@type_callable(operator.neg)
def _type_negation(_context: Any) -> Any:
    return lambda operand: common_type(operand)


@lower_builtin(operator.neg, Vector)
def _negate(_context: Any, builder: ir.IRBuilder, _signature: Any, args: Any) -> ir.Value:
    return builder.fneg(args[0])
