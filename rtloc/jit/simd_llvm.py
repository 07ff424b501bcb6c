"""The operations of `rtloc.jit.simd` as LLVM instructions, for compiled kernels."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from rtloc.jit.compile import WIDTH

_VECTOR = ir.VectorType(ir.FloatType(), WIDTH)
_INTEGERS = ir.VectorType(ir.IntType(32), WIDTH)


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Vector")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


_VECTOR_TYPE = _VectorType()


def _as_vector(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if kind == _VECTOR_TYPE:
        return value
    scalar = context.cast(builder, value, kind, types.float32)
    first = builder.insert_element(_VECTOR(ir.Undefined), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _INTEGERS([0] * WIDTH))


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array_type, index_type = signature.args[:2]
    if isinstance(index_type, types.BaseTuple):
        given = list(zip(cgutils.unpack_tuple(builder, arguments[1]), index_type, strict=True))
    else:
        given = [(arguments[1], index_type)]
    index = [context.cast(builder, value, kind, types.intp) for value, kind in given]
    index += [context.get_constant(types.intp, 0)] * (array_type.ndim - len(index))
    array = context.make_array(array_type)(context, builder, arguments[0])
    if context.enable_boundscheck:
        shape = cgutils.unpack_tuple(builder, array.shape)
        last = builder.add(index[-1], context.get_constant(types.intp, WIDTH - 1))
        for position, length in [*zip(index, shape, strict=True), (last, shape[-1])]:
            cgutils.do_boundscheck(context, builder, position, length)
    return builder.bitcast(cgutils.get_item_pointer(context, builder, array_type, array, index), _VECTOR.as_pointer())


def _holds_vectors(array: Any) -> bool:
    return isinstance(array, types.Array) and array.dtype == types.float32 and array.layout == "C"


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """Read 32 values along the last axis, from `array[index]` on. A short index is completed with zeros."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=4)

    return (_VECTOR_TYPE(array, index), generate) if _holds_vectors(array) else None


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Write a vector, or one scalar 32 times, from `array[index]` on."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = _as_vector(context, builder, arguments[2], signature.args[2])
        builder.store(vector, _address(context, builder, signature, arguments), align=4)

    return (types.void(array, index, value), generate) if _holds_vectors(array) else None


def _unary(emit: Callable[[Any, Any], Any], result: Any = _VECTOR_TYPE) -> Any:
    @intrinsic
    def operation(_: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return emit(builder, _as_vector(context, builder, arguments[0], signature.args[0]))

        return result(value), generate

    return operation


def _pairwise(emit: Callable[[Any, Any, Any], Any]) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = zip(arguments, signature.args, strict=True)
        return emit(builder, *(_as_vector(context, builder, value, kind) for value, kind in pairs))

    return generate


def _binary(emit: Callable[[Any, Any, Any], Any]) -> Any:
    @intrinsic
    def operation(_: Any, left: Any, right: Any) -> Any:
        return _VECTOR_TYPE(left, right), _pairwise(emit)

    return operation


def _define_operator(instruction: str, *symbols: Any) -> None:
    generate = _pairwise(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"]))
    for symbol in symbols:
        type_callable(symbol)(lambda _: lambda a, b: _VECTOR_TYPE if _VECTOR_TYPE in (a, b) else None)
        for other in (_VectorType, types.Number, types.Boolean):
            lower_builtin(symbol, _VectorType, other)(generate)
            if other is not _VectorType:
                lower_builtin(symbol, other, _VectorType)(generate)


_define_operator("fadd", operator.add, operator.iadd)
_define_operator("fsub", operator.sub, operator.isub)
_define_operator("fmul", operator.mul, operator.imul)
_define_operator("fdiv", operator.truediv, operator.itruediv)


def _call(name: str) -> Callable[[Any, Any], Any]:
    def emit(builder: Any, vector: Any) -> Any:
        kind = ir.FunctionType(_VECTOR, [_VECTOR])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{WIDTH}f32"), [vector])

    return emit


def _sum(builder: Any, vector: Any) -> Any:
    for half in (16, 8, 4, 2, 1):
        picks = ir.VectorType(ir.IntType(32), half)
        low, high = (builder.shuffle_vector(vector, vector, picks(list(range(at, at + half)))) for at in (0, half))
        vector = builder.fadd(low, high)
    return builder.extract_element(vector, ir.IntType(32)(0))


def _exponent_of(builder: Any, vector: Any) -> Any:
    biased = builder.lshr(builder.bitcast(vector, _INTEGERS), _INTEGERS([23] * WIDTH))
    return builder.sitofp(builder.sub(biased, _INTEGERS([127] * WIDTH)), _VECTOR)


def _mantissa_of(builder: Any, vector: Any) -> Any:
    fraction = builder.and_(builder.bitcast(vector, _INTEGERS), _INTEGERS([0x007FFFFF] * WIDTH))
    return builder.bitcast(builder.or_(fraction, _INTEGERS([0x3F800000] * WIDTH)), _VECTOR)


def _power_of_two(builder: Any, vector: Any) -> Any:
    biased = builder.add(builder.fptosi(vector, _INTEGERS), _INTEGERS([127] * WIDTH))
    return builder.bitcast(builder.shl(biased, _INTEGERS([23] * WIDTH)), _VECTOR)


broadcast = _unary(lambda _, vector: vector)
sqrt = _unary(_call("sqrt"))
nearest = _unary(_call("rint"))
reduce_sum = _unary(_sum, types.float32)
maximum = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
minimum = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
exponent_of = _unary(_exponent_of)
mantissa_of = _unary(_mantissa_of)
power_of_two = _unary(_power_of_two)


@intrinsic
def ema_update(_: Any, array: Any, index: Any, value: Any, alpha: Any) -> Any:
    """Move the exponential moving average at `array[index]` toward `value`, and return it."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments)
        goal, weight = (_as_vector(context, builder, arguments[k], signature.args[k]) for k in (2, 3))
        mean = builder.load(address, align=4)
        mean = builder.fadd(mean, builder.fmul(builder.fsub(goal, mean), weight))
        builder.store(mean, address, align=4)
        return mean

    return (_VECTOR_TYPE(array, index, value, alpha), generate) if _holds_vectors(array) else None
