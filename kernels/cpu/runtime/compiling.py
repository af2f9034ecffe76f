"""Compiling at first use: LLVM makes an object file of each kernel, and that is cached, linked and loaded.

Fresh code is loaded from the same bytes as cached code, so results never depend on whether the cache was warm.
"""

import ctypes
import functools
import os
import sys
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import llvmlite.binding as llvm
from llvmlite import ir
from numba import types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from ... import host
from . import ahead, cache
from .lowering import ENVIRONMENT, ENVIRONMENT_SYMBOL, Module, inline, quickly
from .pointers import argument_types
from .target import CPU, FEATURES, X86

__all__ = ["START", "WITH_BFLOAT16", "Unit", "compile_entry", "declare", "fill_cache", "inline", "routine"]

START = "minigrad_start"  # the one function that an object file offers


class Unit(NamedTuple):
    """What becomes one object file. `define(module, function)` writes START, which leads to `function`."""

    function: Callable[..., None]
    define: Callable[[Module, Any], None]


UNITS: dict[str, Unit] = {}  # by the full name of the function, which is also a routine's symbol
WITH_BFLOAT16: dict[str, str] = {}  # routines, and what is linked in their place when products may round
_alive: list[Any] = []  # loaded code is never unloaded
_announced: set[str] = set()


def declare(function: Callable[..., None], define: Callable[[Module, Any], None]) -> Unit:
    unit = UNITS[_name(function)] = Unit(function, define)
    return unit


def routine(function: Callable[..., None]) -> Any:
    """A large function for kernels to call. It is compiled once, and they find it by name, as in a C library."""
    declare(function, _define_routine)
    return types.ExternalFunction(_name(function), types.void(*argument_types(function)))


def compile_entry(unit: Unit, precision: str = "float32") -> Callable[..., None]:
    """Machine code as a function for Python to call. `unit.define` writes it with `Module.define_for_python`."""
    with global_compiler_lock:
        address = _load(unit, precision == "bfloat16" and bool(WITH_BFLOAT16))
        method = _Method(unit.function.__name__.encode(), address, _TAKES_A_TUPLE, None)
        _alive.append(method)
        return _new_function(method, None, None)


def fill_cache(names: Iterable[str]) -> None:
    """Compile these units and the routines that they call, and load nothing."""
    with global_compiler_lock:
        for name in names:
            if name in UNITS:
                fill_cache(_code(UNITS[name]).needs)


def _name(function: Callable[..., None]) -> str:
    return f"{function.__module__}.{function.__qualname__}"


def _define_routine(module: Module, function: Callable[..., None]) -> None:
    context, kinds = module.context, argument_types(function)
    builder = module.define(START, ir.VoidType(), *map(context.get_argument_type, kinds))
    values = [context.get_argument_value(builder, *each) for each in zip(kinds, builder.function.args, strict=True)]
    module.call(builder, function, values)
    builder.ret_void()


@functools.cache
def _load(unit: Unit, rounding: bool) -> int:
    """The address of a unit's START, once it and the routines that it calls are in memory."""
    code = _code(unit)
    addresses = {name: _load_routine(name, rounding) for name in code.needs if name in UNITS}
    with host.uninterrupted():
        context = cpu_target.target_context  # making it tells LLVM of Numba's C helpers
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target_machine())
        for name, address in {**addresses, ENVIRONMENT_SYMBOL: id(ENVIRONMENT)}.items():
            llvm.add_symbol(name, address)
        if not all(map(llvm.address_of_symbol, code.needs)):
            context.refresh()  # and this, of the rarer ones
        engine.add_object_file(llvm.ObjectFileRef.from_data(code.machine))
        engine.finalize_object()
        _alive.append(engine)
        return engine.get_function_address(START)


def _load_routine(name: str, rounding: bool) -> int:
    if rounding and name in WITH_BFLOAT16:
        return _load(UNITS[WITH_BFLOAT16[name]], False)  # it may call the routine that it stands in for
    return _load(UNITS[name], rounding)


@functools.cache
def _code(unit: Unit) -> cache.Code:
    path = cache.path_of(unit.function)
    if code := path and cache.read(path):
        return code
    family = unit.function.__module__.removeprefix(ahead.PACKAGE).partition(".")[0]
    _announce(family)
    with host.uninterrupted(), quickly():
        if path and unit.function.__module__.startswith(ahead.PACKAGE) and cache.prepare(path):
            ahead.start_helpers(family, _is_cached)
        module = Module(unit.function.__name__)
        unit.define(module, unit.function)
        instructions, holds_addresses = module.finish()
        code = _machine_code(instructions)
        if path and not holds_addresses:
            cache.write(path, code)
    for name in ahead.ALONG_WITH.get(_name(unit.function), ()):
        _code(UNITS[name])
    return code


def _machine_code(module: Any) -> cache.Code:
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != START:
            value.linkage = llvm.Linkage.internal  # so LLVM drops it once it is inlined
    machine, tuning = _target_machine(), llvm.create_pipeline_tuning_options(speed_level=3)
    tuning.slp_vectorization = False
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    needs = [value.name for value in (*module.functions, *module.global_variables) if value.is_declaration]
    return cache.Code(machine.emit_object(module), [name for name in needs if not name.startswith("llvm.")])


def _target_machine() -> Any:
    llvm.initialize_native_asmparser()  # for inline assembly
    target, relocation = llvm.Target.from_triple(llvm.get_process_triple()), "static" if X86 else "default"
    return target.create_target_machine(CPU, FEATURES, opt=3, reloc=relocation, jit=True)


def _announce(family: str) -> None:
    """Progress, as a line for each family of kernels: whole lines suit terminals, notebooks and logs alike."""
    if not _announced:
        print("minigrad: compiling kernels for this CPU. Later runs load them from a cache.", file=sys.stderr)
    if family not in _announced:
        _announced.add(family)
        print(f"minigrad: compiling {family}", file=sys.stderr)


def _is_cached(name: str) -> bool:
    path = cache.path_of(UNITS[name].function) if name in UNITS else None
    return path is not None and os.path.exists(path)


class _Method(ctypes.Structure):
    """CPython's PyMethodDef."""

    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


_TAKES_A_TUPLE = 1  # METH_VARARGS
_new_function = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.POINTER(_Method), ctypes.c_void_p, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)
