"""Bare pointers for Numba.

A kernel takes `Floats` where C would take `float *`: any NumPy array arrives as the address of its first element,
and None as a null pointer. With no shapes, reference counts or negative indices to look after, a kernel compiles
once for all ranks, and calling it costs a fraction of a microsecond. Nothing is checked here. That is the job of
the Python function in front of each kernel, with the help of `layout`.
"""

import operator
from collections.abc import Callable
from typing import Annotated, Any, TypeAlias, get_type_hints

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import NativeValue, intrinsic, lower_builtin, models, register_model, type_callable, unbox

INDEX = ir.IntType(64)
BYTES = ir.IntType(8).as_pointer()


class Pointer(types.CPointer):
    """Indexing comes from Numba's own pointer type. Adding an integer moves it by that many elements."""

    def __init__(self, dtype: Any) -> None:
        super().__init__(dtype)
        self.name = f"Pointer({dtype})"


register_model(Pointer)(models.PointerModel)

FLOATS, INTS, INDICES = Pointer(types.float32), Pointer(types.int32), Pointer(types.int64)
Floats: TypeAlias = Annotated[Any, FLOATS]
Ints: TypeAlias = Annotated[Any, INTS]
Indices: TypeAlias = Annotated[Any, INDICES]
Doubles: TypeAlias = Annotated[Any, Pointer(types.float64)]


class _ArrayTuple(types.Opaque):
    """The address of a tuple's items."""


register_model(_ArrayTuple)(models.OpaqueModel)
ARRAYS = _ArrayTuple("TupleOfArrays")
Arrays: TypeAlias = Annotated[Any, ARRAYS]  # a tuple of float32 arrays, or None


def numba_type(annotation: Any) -> Any:
    """The Numba type of an argument: int, float, bool, a pointer, or a NamedTuple of those."""
    if hasattr(annotation, "__metadata__"):
        return annotation.__metadata__[0]
    if hasattr(annotation, "_fields"):
        return types.BaseTuple.from_types(argument_types(annotation), annotation)
    return {int: types.int64, float: types.float64, bool: types.boolean}[annotation]


def argument_types(function: Any) -> list[Any]:
    """The Numba types that the annotations of a function or a NamedTuple stand for."""
    hints = get_type_hints(function, include_extras=True)
    return [numba_type(annotation) for name, annotation in hints.items() if name != "return"]


def array_data(builder: Any, array: Any) -> Any:
    """`PyArray_DATA`: in NumPy's stable layout, the first field after the object's header."""
    field = builder.gep(builder.bitcast(array, BYTES), [INDEX(object.__basicsize__)])
    return builder.load(builder.bitcast(field, BYTES.as_pointer()))


@unbox(Pointer)
def _unbox(kind: Pointer, array: Any, c: Any) -> Any:
    address = cgutils.alloca_once_value(c.builder, BYTES(None))
    with c.builder.if_then(c.builder.icmp_unsigned("!=", array, c.pyapi.borrow_none())):
        c.builder.store(array_data(c.builder, array), address)
    return NativeValue(c.builder.bitcast(c.builder.load(address), c.context.get_value_type(kind)))


@unbox(_ArrayTuple)
def _unbox_tuple(kind: _ArrayTuple, items: Any, c: Any) -> Any:
    first = c.builder.gep(c.builder.bitcast(items, BYTES), [INDEX(tuple.__basicsize__)])
    return NativeValue(
        c.builder.select(c.builder.icmp_unsigned("==", items, c.pyapi.borrow_none()), BYTES(None), first)
    )


@type_callable(operator.add)
def _type_add(context: Any) -> Callable[..., Any]:
    return lambda left, right: left if isinstance(left, Pointer) and isinstance(right, types.Integer) else None


@lower_builtin(operator.add, Pointer, types.Integer)
def _add(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.gep(args[0], [context.cast(builder, args[1], signature.args[1], types.int64)])


def primitive(result: Any, *arguments: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make a function that emits LLVM instructions, `emit(builder, *values)`, callable from Numba code."""

    def decorate(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            given = zip(cgutils.unpack_tuple(builder, args[0]), signature.args[0], arguments, strict=True)
            value = emit(builder, *(context.cast(builder, *each) for each in given))
            return context.get_dummy_value() if result is types.void else value

        def typer(context: Any, *given: Any) -> Any:
            return result(types.StarArgTuple.from_types(given)), generate

        typer.__name__ = emit.__name__
        return intrinsic(typer)

    return decorate


def call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    """Emit a call of an LLVM intrinsic or a C function."""
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def on_stack(kind: Pointer, count: int) -> Any:
    """A function for Numba code that gives room for `count` elements until its caller returns.

    A kernel also runs on the thread that calls it, whose stack may be 256 KB in all. Beyond 64 KB, use `allocate`.
    """

    @primitive(kind)
    def reserve(builder: Any) -> Any:
        element = ir.FloatType() if kind == FLOATS else ir.IntType(kind.dtype.bitwidth)
        with builder.goto_entry_block():
            room = builder.alloca(element, count)
        room.align = 64
        return room

    return reserve


@primitive(FLOATS, types.int64)
def allocate(builder: Any, count: Any) -> Any:
    """Room for more floats than a small thread's stack holds, until `free`. Null if there is none."""
    return builder.bitcast(
        call(builder, "PyMem_RawMalloc", BYTES, builder.mul(count, INDEX(4))), ir.FloatType().as_pointer()
    )


@primitive(types.void, FLOATS)
def free(builder: Any, room: Any) -> None:
    call(builder, "PyMem_RawFree", ir.VoidType(), builder.bitcast(room, BYTES))


@primitive(FLOATS, FLOATS)
def aligned(builder: Any, pointer: Any) -> Any:
    """The first cache line that starts at or after `pointer`, which is at most 15 floats on."""
    address = builder.and_(builder.add(builder.ptrtoint(pointer, INDEX), INDEX(63)), INDEX(-64))
    return builder.inttoptr(address, pointer.type)


@primitive(FLOATS)
def nothing(builder: Any) -> Any:
    """The null pointer."""
    return ir.FloatType().as_pointer()(None)


@intrinsic
def given(context: Any, pointer: Any) -> Any:
    """Whether an optional array is there."""
    return types.boolean(pointer), lambda context, builder, signature, args: cgutils.is_not_null(builder, args[0])


@primitive(FLOATS, FLOATS, types.int64)
def moved(builder: Any, pointer: Any, offset: Any) -> Any:
    """`pointer + offset` for an optional array: null stays null."""
    return builder.select(cgutils.is_null(builder, pointer), pointer, builder.gep(pointer, [offset]))


@primitive(FLOATS, ARRAYS, types.int64)
def array_at(builder: Any, items: Any, number: Any) -> Any:
    """One array of a tuple, or null if there is no tuple. Tuples do not change, so reading one needs no GIL."""
    address = cgutils.alloca_once_value(builder, BYTES(None))
    with builder.if_then(cgutils.is_not_null(builder, items)):
        array = builder.load(builder.gep(builder.bitcast(items, BYTES.as_pointer()), [number]))
        builder.store(array_data(builder, array), address)
    return builder.bitcast(builder.load(address), ir.FloatType().as_pointer())
