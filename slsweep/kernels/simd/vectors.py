"""Fixed-length vectors as numba values. They are portable LLVM vectors, lowered to AVX-512, AVX2 or NEON.

A *word* is a vector of uint64 *limbs* that holds one bit, a *lane*, for each chain of a batch. Operators work element
by element, and take a scalar on the right. Comparing 64 elements gives a uint64 mask.

Each function here is a numba intrinsic: it runs while a kernel is compiled, gets the types of its arguments, and
returns a signature and a function that emits LLVM instructions. Kernels call it without its first argument.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

_I32, _I64 = ir.IntType(32), ir.IntType(64)


class Vector(types.Type):
    """The numba type of `count` numbers that are held in vector registers."""

    def __init__(self, element: types.Number, count: int) -> None:
        self.element, self.count = element, count
        self.is_float = isinstance(element, types.Float)
        super().__init__(f"Vector({element}, {count})")

    @property
    def llvm(self) -> ir.VectorType:
        floats = {types.float32: ir.FloatType(), types.float64: ir.DoubleType()}
        return ir.VectorType(floats.get(self.element) or ir.IntType(self.element.bitwidth), self.count)


class Vectors(types.Type):
    """A pointer to consecutive vectors, which is indexed like an array but never checked."""

    def __init__(self, vector: Vector) -> None:
        self.vector = vector
        super().__init__(f"Vectors({vector})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, front: Vector) -> None:
        super().__init__(manager, front, front.llvm)


@register_model(Vectors)
class _VectorsModel(models.PrimitiveModel):
    def __init__(self, manager: Any, front: Vectors) -> None:
        super().__init__(manager, front, front.vector.llvm.as_pointer())


def _spread(context: Any, builder: Any, value: Any, given: types.Type, wanted: Vector) -> Any:
    """Broadcast a scalar to a vector. A vector is returned as it is."""
    if given == wanted:
        return value
    empty = ir.Constant(wanted.llvm, ir.Undefined)
    first = builder.insert_element(empty, context.cast(builder, value, given, wanted.element), _I32(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(_I32, wanted.count), None))


def _call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


@intrinsic(prefer_literal=True)
def zeros(_: Any, element: Any, count: Any) -> Any:
    """A zero vector. Its length is a constant, or the length of a tuple, which makes a kernel generic in it."""
    vector = Vector(element.instance_type, len(count) if isinstance(count, types.BaseTuple) else count.literal_value)
    return vector(element, count), lambda *_: ir.Constant(vector.llvm, None)


@intrinsic
def length(_: Any, vector: Any) -> Any:
    """The number of elements."""
    return types.intp(vector), lambda *_: _I64(vector.count)


@intrinsic
def view(_: Any, array: Any, offset: Any, like: Any) -> Any:
    """A contiguous array's data, from the element at `offset` on, as vectors of the type of `like`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(array)(context, builder, args[0]).data
        return builder.bitcast(builder.gep(data, [args[1]]), like.llvm.as_pointer())

    return (Vectors(like)(array, types.intp, like), emit) if array.layout == "C" else None


@intrinsic(prefer_literal=True)
def scratch(_: Any, count: Any, like: Any) -> Any:
    """Room for a constant number of vectors in the calling function; in registers where the indices are constant."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        with builder.goto_entry_block():
            room = builder.alloca(ir.ArrayType(like.llvm, count.literal_value))
        return builder.bitcast(room, like.llvm.as_pointer())

    return Vectors(like)(count, like), emit


@intrinsic
def after(_: Any, vectors: Any, count: Any) -> Any:
    """The same vectors without the first `count`."""
    return vectors(vectors, types.intp), lambda context, builder, signature, args: builder.gep(args[0], [args[1]])


@intrinsic
def at_eighths(_: Any, vectors: Any, eighths: Any) -> Any:
    """`vectors[eighths // 8]`, for a multiple of 8. The processor scales such an index for free."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        offset = builder.mul(args[1], _I64(vectors.vector.count * vectors.vector.element.bitwidth // 64))
        address = builder.gep(builder.bitcast(args[0], cgutils.voidptr_t), [offset])
        return builder.load(builder.bitcast(address, args[0].type), align=1)

    return vectors.vector(vectors, types.intp), emit


@type_callable(operator.getitem)
def _type_get(_: Any) -> Any:
    def typer(source: Any, index: Any) -> Any:
        if isinstance(source, Vector | Vectors):
            return (source.element if isinstance(source, Vector) else source.vector)(source, types.intp)
        return None

    return typer


@type_callable(operator.setitem)
def _type_set(_: Any) -> Any:
    def typer(vectors: Any, index: Any, value: Any) -> Any:
        return types.void(vectors, types.intp, vectors.vector) if isinstance(vectors, Vectors) else None

    return typer


@lower_builtin(operator.getitem, Vector, types.intp)
def _element(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.extract_element(*args)


@lower_builtin(operator.getitem, Vectors, types.intp)
def _load(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.load(builder.gep(args[0], [args[1]]), align=1)


@lower_builtin(operator.setitem, Vectors, types.intp, Vector)
def _store(context: Any, builder: Any, signature: Any, args: Any) -> None:
    builder.store(args[2], builder.gep(args[0], [args[1]]), align=1)


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Ask the processor to load an element into its cache. An offset beyond the array does no harm."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data = args[0] if isinstance(array, Vectors) else context.make_array(array)(context, builder, args[0]).data
        address = builder.bitcast(builder.gep(data, [args[1]]), cgutils.voidptr_t)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _I32(0), _I32(3), _I32(1))

    return types.void(array, types.intp), emit


@intrinsic
def any_set(_: Any, word: Any) -> Any:
    """Whether any bit is set."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        whole = ir.IntType(word.count * word.element.bitwidth)
        return builder.icmp_unsigned("!=", builder.bitcast(args[0], whole), whole(0))

    return types.boolean(word), emit


@intrinsic
def where(_: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    """Element k of `chosen` where bit k of a uint64 or a word is set. `chosen` may be a scalar."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.bitcast(args[0], ir.VectorType(ir.IntType(1), otherwise.count))
        return builder.select(bits, _spread(context, builder, args[1], chosen, otherwise), args[2])

    return otherwise(mask, chosen, otherwise), emit


@intrinsic
def blend(_: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    """The bits of `chosen` where `mask` is set, else those of `otherwise`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.xor(builder.and_(builder.xor(args[1], args[2]), args[0]), args[2])

    return mask(mask, mask, mask), emit


@intrinsic
def reinterpret(_: Any, vector: Any, element: Any) -> Any:
    """The same bits as elements of another type."""
    kind = element.instance_type
    result = Vector(kind, vector.count * vector.element.bitwidth // kind.bitwidth)
    return result(vector, element), lambda context, builder, signature, args: builder.bitcast(args[0], result.llvm)


def _pick(builder: Any, vector: Any, places: list[int]) -> Any:
    """Emit the vector of the elements at these `places`."""
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_I32, len(places)), places))


@intrinsic
def tiled(_: Any, vector: Any, like: Any) -> Any:
    """The vector, repeated until it is as long as `like`."""
    places = [k % vector.count for k in range(like.count)]
    return like(vector, like), lambda context, builder, signature, args: _pick(builder, args[0], places)


@intrinsic
def swap_halves(_: Any, vector: Any) -> Any:
    """The second half of the elements, followed by the first."""
    places = [(k + vector.count // 2) % vector.count for k in range(vector.count)]
    return vector(vector), lambda context, builder, signature, args: _pick(builder, args[0], places)


@intrinsic
def convert(_: Any, vector: Any, element: Any) -> Any:
    """Unsigned integers as floats or as integers of another width, or floats as signed integers."""
    result = Vector(element.instance_type, vector.count)
    resize = "zext" if result.element.bitwidth > vector.element.bitwidth else "trunc"
    instruction = "fptosi" if vector.is_float else "uitofp" if result.is_float else resize

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return getattr(builder, instruction)(args[0], result.llvm)

    return result(vector, element), emit


def _float_function(function: str) -> Any:
    @intrinsic
    def apply(_: Any, vector: Any) -> Any:
        name = f"llvm.{function}.v{vector.count}f{vector.element.bitwidth}"
        return vector(vector), lambda context, builder, signature, args: _call(builder, name, vector.llvm, args[0])

    return apply


floor, square_root = _float_function("floor"), _float_function("sqrt")


@intrinsic
def least(_: Any, left: Any, right: Any) -> Any:
    """The smaller of each pair of unsigned integers."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.icmp_unsigned("<", *args), *args)

    return left(left, left), emit


@intrinsic
def unequal(_: Any, left: Any, right: Any) -> Any:
    """A mask of the integers that differ, as an unsigned integer with a bit for each."""
    mask = types.Integer.from_bitwidth(left.count, signed=False)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(builder.icmp_unsigned("!=", *args), ir.IntType(left.count))

    return mask(left, left), emit


@intrinsic
def clip(_: Any, vector: Any, bound: Any) -> Any:
    """Floats limited to [-bound, bound]."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        high = _spread(context, builder, args[1], bound, vector)
        low = builder.fneg(high)
        value = builder.select(builder.fcmp_ordered("<", args[0], high), args[0], high)
        return builder.select(builder.fcmp_ordered(">", value, low), value, low)

    return vector(vector, bound), emit


@intrinsic
def rotated(_: Any, word: Any, count: Any) -> Any:
    """Each limb with its bits rotated towards the high end, by `count` modulo 64."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        counts = _spread(context, builder, args[1], count, word)
        return _call(builder, f"llvm.fshl.v{word.count}i64", word.llvm, args[0], args[0], counts)

    return word(word, count), emit


@intrinsic
def popcount(_: Any, word: Any) -> Any:
    """The number of set bits in each limb."""
    name = f"llvm.ctpop.v{word.count}i64"
    return word(word), lambda context, builder, signature, args: _call(builder, name, word.llvm, args[0])


@intrinsic
def total(_: Any, word: Any) -> Any:
    """The sum of the limbs."""
    name = f"llvm.vector.reduce.add.v{word.count}i64"
    return types.int64(word), lambda context, builder, signature, args: _call(builder, name, _I64, args[0])


@intrinsic
def lowest_bit(_: Any, limb: Any) -> Any:
    """The position of the lowest set bit of a uint64."""
    return types.uint64(types.uint64), lambda context, builder, signature, args: builder.cttz(args[0], cgutils.true_bit)


def _define(operators: tuple[Any, ...], instruction: Callable[..., Any], gives_mask: bool = False) -> None:
    """Teach numba these operators for a vector on the left, and a vector or a scalar on the right."""

    def typer(left: Any, right: Any) -> Any:
        if isinstance(left, Vector) and (right == left or isinstance(right, types.Number)):
            return types.uint64 if gives_mask else left
        return None

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        left, right = signature.args
        return instruction(builder, left.is_float, args[0], _spread(context, builder, args[1], right, left))

    for python_operator in operators:
        type_callable(python_operator)(lambda _: typer)
        for kind in Vector, types.Number:
            lower_builtin(python_operator, Vector, kind)(emit)


def _arithmetic(name: str) -> Callable[..., Any]:
    def instruction(builder: Any, is_float: bool, left: Any, right: Any) -> Any:
        if is_float:
            return getattr(builder, f"f{name}")(left, right, flags=("contract",))
        return getattr(builder, name)(left, right)

    return instruction


def _comparison(symbol: str) -> Callable[..., Any]:
    return lambda builder, _, left, right: builder.bitcast(builder.fcmp_ordered(symbol, left, right), _I64)


_define((operator.and_, operator.iand), _arithmetic("and_"))
_define((operator.or_, operator.ior), _arithmetic("or_"))
_define((operator.xor, operator.ixor), _arithmetic("xor"))
_define((operator.add, operator.iadd), _arithmetic("add"))
_define((operator.sub, operator.isub), _arithmetic("sub"))
_define((operator.mul,), _arithmetic("mul"))
_define((operator.truediv,), _arithmetic("div"))
_define((operator.lshift,), _arithmetic("shl"))
_define((operator.rshift,), _arithmetic("lshr"))
_define((operator.lt,), _comparison("<"), gives_mask=True)
_define((operator.gt,), _comparison(">"), gives_mask=True)


type_callable(operator.invert)(lambda _: lambda word: word if isinstance(word, Vector) else None)
lower_builtin(operator.invert, Vector)(lambda context, builder, signature, args: builder.not_(args[0]))
