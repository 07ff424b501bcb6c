"""`Lanes`: 32 float32 values that a kernel treats as one number, most often one value a band.

It is an LLVM vector, which becomes AVX or NEON registers. numba's own loop vectoriser keeps accumulators in memory and
has no vector logarithm, which makes the same kernels several times slower. Lanes exist only inside kernels. They
support + - * / with each other and with scalars, and the functions below. Indices are not checked.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from rtloc.dsp.jit import part

WIDTH = 32
Lanes = Any

_VECTOR = ir.VectorType(ir.FloatType(), WIDTH)
_INTEGERS = ir.VectorType(ir.IntType(32), WIDTH)


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


_LANES = _LanesType()


def _as_vector(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if kind == _LANES:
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
    return builder.bitcast(cgutils.get_item_pointer(context, builder, array_type, array, index), _VECTOR.as_pointer())


def _holds_lanes(array: Any) -> bool:
    return isinstance(array, types.Array) and array.dtype == types.float32 and array.layout == "C"


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """The 32 values from `array[index]` on. A short index is filled up with zeros."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=4)

    return (_LANES(array, index), generate) if _holds_lanes(array) else None


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Write lanes, or one scalar 32 times, from `array[index]` on."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = _as_vector(context, builder, arguments[2], signature.args[2])
        builder.store(vector, _address(context, builder, signature, arguments), align=4)

    return (types.void(array, index, value), generate) if _holds_lanes(array) else None


def _unary(emit: Callable[[Any, Any], Any], result: Any = _LANES) -> Any:
    @intrinsic
    def operation(_: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return emit(builder, _as_vector(context, builder, arguments[0], signature.args[0]))

        return result(value), generate

    return operation


def _binary(emit: Callable[[Any, Any, Any], Any]) -> Any:
    @intrinsic
    def operation(_: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            pairs = zip(arguments, signature.args, strict=True)
            return emit(builder, *(_as_vector(context, builder, value, kind) for value, kind in pairs))

        return _LANES(left, right), generate

    return operation


def _define_operator(instruction: str, *symbols: Any) -> None:
    operation = _binary(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"]))

    def choose(a, b):  # type: ignore[no-untyped-def]  # numba wants the same annotations here as on the lambda
        return (lambda a, b: operation(a, b)) if _LANES in (a, b) else None

    for symbol in symbols:
        overload(symbol)(choose)


_define_operator("fadd", operator.add, operator.iadd)
_define_operator("fsub", operator.sub, operator.isub)
_define_operator("fmul", operator.mul, operator.imul)
_define_operator("fdiv", operator.truediv, operator.itruediv)


def _square_root(builder: Any, vector: Any) -> Any:
    kind = ir.FunctionType(_VECTOR, [_VECTOR])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.sqrt.v{WIDTH}f32"), [vector])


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


spread = _unary(lambda _, vector: vector)  # one scalar in every lane
sqrt = _unary(_square_root)
total = _unary(_sum, types.float32)
maximum = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
minimum = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
_exponent = _unary(_exponent_of)
_mantissa = _unary(_mantissa_of)

_LOG_2 = float(np.log(2))
_ROOT_2 = float(np.sqrt(2))


@part
def log(x: Lanes) -> Lanes:
    """Natural logarithm of positive, normal numbers, to about 1e-6: the artanh series around the square root of 2."""
    mantissa = _mantissa(x)
    s = (mantissa - _ROOT_2) / (mantissa + _ROOT_2)
    square = s * s
    return (_exponent(x) + 0.5) * _LOG_2 + s * (2.0 + square * (2 / 3 + square * 0.41))


@part
def blend(array: Any, index: Any, value: Lanes, rate: Any) -> Lanes:
    """Move the running mean at `array[index]` toward `value`, and return it."""
    mean = load(array, index)
    mean += (value - mean) * rate
    store(array, index, mean)
    return mean
