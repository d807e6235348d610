"""A whole row of a factor as one LLVM vector, for numba.

numba's own vectoriser keeps a row in memory, and loops over it. A vector stays in registers. Its
width is the length of the tuple `lanes`, so each width is compiled, and cached, on its own.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

_INDEX = ir.IntType(32)
_FUSABLE = ("contract",)


class Vector(types.Type):
    """The numba type of `width` numbers in one LLVM vector."""

    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"Vector{width}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, ir.VectorType(ir.DoubleType(), kind.width))  # type: ignore[no-untyped-call]


def _pointer(context: Any, builder: Any, signature: Any, arguments: Any, width: int) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    row = context.cast(builder, arguments[1], signature.args[1], types.intp)
    first = builder.gep(data, [builder.mul(row, row.type(width))])
    return builder.bitcast(first, ir.VectorType(ir.DoubleType(), width).as_pointer())


def _pick(builder: Any, vector: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(
        vector, vector, ir.Constant(ir.VectorType(_INDEX, len(lanes)), lanes)
    )


def _typed_load(_: Any, matrix: Any, row: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, arguments, len(lanes)), align=8)

    return Vector(len(lanes))(matrix, row, lanes), emit


def _typed_store(_: Any, matrix: Any, row: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(
            arguments[2], _pointer(context, builder, signature, arguments, vector.width), align=8
        )
        return context.get_dummy_value()

    return types.void(matrix, row, vector), emit


def _typed_splat(_: Any, value: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        empty = ir.Constant(ir.VectorType(ir.DoubleType(), 1), ir.Undefined)
        return _pick(
            builder, builder.insert_element(empty, arguments[0], _INDEX(0)), [0] * len(lanes)
        )

    return Vector(len(lanes))(types.float64, lanes), emit


Combine = Callable[[Any, Any, Any], Any]


def _elementwise(combine: Combine) -> Any:
    def typed(_: Any, a: Any, b: Any) -> Any:
        return a(a, b), lambda context, builder, signature, arguments: combine(builder, *arguments)

    return intrinsic(typed)


def _reduction(combine: Combine) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        # As a tree, since one long chain would wait for each step in turn.
        parts = [
            _pick(builder, arguments[0], [*range(i, i + 4)])
            for i in range(0, signature.args[0].width, 4)
        ]
        while len(parts) > 1:
            parts.append(combine(builder, parts.pop(0), parts.pop(0)))
        pair = combine(builder, _pick(builder, parts[0], [0, 1]), _pick(builder, parts[0], [2, 3]))
        return combine(builder, *(builder.extract_element(pair, _INDEX(i)) for i in (0, 1)))

    def typed(_: Any, vector: Any) -> Any:
        return types.float64(vector), emit

    return intrinsic(typed)


def _sum(builder: Any, a: Any, b: Any) -> Any:
    return builder.fadd(a, b, flags=_FUSABLE)


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


load: Any = intrinsic(_typed_load)
store: Any = intrinsic(_typed_store)
splat: Any = intrinsic(_typed_splat)
add = _elementwise(_sum)
sub = _elementwise(lambda builder, a, b: builder.fsub(a, b))
mul = _elementwise(lambda builder, a, b: builder.fmul(a, b, flags=_FUSABLE))
div = _elementwise(lambda builder, a, b: builder.fdiv(a, b))
maximum = _elementwise(_larger)
minimum = _elementwise(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
total = _reduction(_sum)
largest = _reduction(_larger)
