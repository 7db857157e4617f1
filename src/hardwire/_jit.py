"""Numba decorators with a disk cache, and raw pointers, which avoid reference counting in loops.

This module depends on these Numba internals, which a Numba release may change:

- `numba.core.caching.FunctionCache`: its constructor, which raises RuntimeError if it finds no
  cache directory, its `load_overload` and `save_overload` methods, and its `_cache_file`, of which
  `_source_stamp` and `_index_path` are used.
- The `_cache` and `__wrapped__` attributes of a dispatcher and of a `CFunc`.
- `numba.core.ccallback.CFunc`, which is constructed directly so that its cache can be replaced
  before `compile` is called.
- The entry point that `Dispatcher.compile` returns, which is called without type dispatch.
- The options `no_cpython_wrapper`, `no_cfunc_wrapper` and `_nrt`.
- `make_array` and `get_value_type` of the target context, in the intrinsics.
"""

import contextlib
import functools
import hashlib
import os
import pickle
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, cast

import numba
import numpy as np
from numba import types
from numba.core.caching import FunctionCache
from numba.core.ccallback import CFunc
from numba.extending import intrinsic, register_jitable
lazy from llvmlite import ir

lazy from hardwire.errors import InputError

if numba.config.DISABLE_JIT:
    raise InputError(
        "NUMBA_DISABLE_JIT is set, but hardwire's kernels must be compiled. Unset it. To debug a "
        "Plant, call its functions directly: they are plain Python."
    )

type Pointer = Any

# The wrappers for calls from Python account for much of a small function's compile time.
_SUBROUTINE_OPTIONS = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
_SIMD_OPTIONS = {"fastmath": {"contract", "reassoc", "nsz"}, "_nrt": False}
_CACHE_ERRORS = (OSError, EOFError, pickle.UnpicklingError)


class _FaultTolerantCache(FunctionCache):  # type: ignore[misc]
    """A disk cache that treats a failed read as a cache miss and ignores a failed write."""

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(signature, target_context)
        except _CACHE_ERRORS:
            self._delete_index()
            return None

    def save_overload(self, signature: Any, result: Any) -> None:
        try:
            super().save_overload(signature, result)
        except _CACHE_ERRORS:
            # Numba writes the index first, so it may now refer to the data file of an older source.
            self._delete_index()

    def _delete_index(self) -> None:
        with contextlib.suppress(OSError):
            Path(self._cache_file._index_path).unlink()


def enable_disk_cache[Compiled](compiled: Compiled) -> Compiled:
    """Cache the Numba function `compiled` on disk until its file or a hardwire module changes.

    Numba's `cache=True` checks only the file that defines the function, although constants and
    inlined functions from other files are compiled in. An upgrade does not delete the cache, so
    that check would load stale code.
    """
    dispatcher: Any = compiled
    # Numba raises RuntimeError if no cache directory is writable. Each process then recompiles.
    with contextlib.suppress(RuntimeError):
        cache = _FaultTolerantCache(dispatcher.__wrapped__)
        # Numba's own stamp covers the defining file, which may be outside this package.
        cache_file = cache._cache_file
        cache_file._source_stamp = cache_file._source_stamp, _compute_package_stamp()
        dispatcher._cache = cache
    return compiled


@functools.cache
def _compute_package_stamp() -> bytes:
    """Return a digest of the relative path, size and modification time of every source file."""
    records = sorted(_scan_source_files(Path(__file__).parent, ""))
    return hashlib.sha256(repr(records).encode()).digest()


def _scan_source_files(directory: str | Path, prefix: str) -> Iterator[tuple[str, int, int]]:
    """Yield the path after `prefix`, size and modification time of each module in `directory`."""
    with os.scandir(directory) as entries:
        for entry in entries:
            # Editors create hidden lock files, which may be dangling symbolic links.
            if entry.name.startswith(".") or entry.name == "__pycache__":
                continue
            if entry.is_dir():
                yield from _scan_source_files(entry.path, f"{prefix}{entry.name}/")
            elif entry.name.endswith(".py"):
                status = entry.stat()
                yield prefix + entry.name, status.st_size, status.st_mtime_ns


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` on first use, cache it on disk, and run it without the GIL."""
    jit = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True)
    return cast(Function, enable_disk_cache(jit(function)))


def simd_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` for vectorization, and cache it on disk.

    Sums may be reassociated. Arrays are not reference-counted, so `function` cannot allocate one.
    """
    jit = numba.njit(error_model="numpy", no_cfunc_wrapper=True, **_SIMD_OPTIONS)
    return cast(Function, enable_disk_cache(jit(function)))


def simd_subroutine[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` as `simd_kernel` does, once for all constants that kernels pass it."""
    register = register_jitable(**_SUBROUTINE_OPTIONS, **_SIMD_OPTIONS)
    return cast(Function, register(function))


def inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Inline `function` into the kernels that call it."""
    jit = numba.njit(forceinline=True, error_model="numpy", no_cfunc_wrapper=True)
    return cast(Function, jit(function))


def register_for_kernels[Function: Callable[..., Any]](function: Function) -> Function:
    """Let kernels inline `function`, which remains a plain function for Python callers."""
    register = register_jitable(forceinline=True, error_model="numpy")
    return cast(Function, register(function))


def subroutine[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a larger `function` that kernels in the same file call. Python cannot call it."""
    return cast(Function, numba.njit(**_SUBROUTINE_OPTIONS)(function))


@inline
def add_scaled(
    target: Pointer,
    target_offset: int,
    weight: float,
    source: Pointer,
    source_offset: int,
    count: int,
) -> None:
    """Add `weight` times `count` items of `source` to `target`, as the BLAS routine axpy does."""
    for i in range(count):
        target[target_offset + i] += weight * source[source_offset + i]


@functools.cache
def compile_cfunc(function: Callable[..., int], parameter_types: tuple[Any, ...]) -> Any:
    """Compile `function` as a C function that returns an int64, and cache it on disk."""
    signature = parameter_types, types.int64
    cfunc = enable_disk_cache(
        CFunc(function, signature, locals={}, options={"error_model": "numpy"})
    )
    cfunc.compile()
    return cfunc


@functools.cache
def compile_callback(function: Callable[..., int]) -> int:
    """Compile `function(bytecode, memory, values, action)` as a C function, and return its address.

    The first two parameters are pointers to int32, and the last two are pointers to float64.
    """
    int_pointer = types.CPointer(types.int32)
    float_pointer = types.CPointer(types.float64)
    parameter_types = int_pointer, int_pointer, float_pointer, float_pointer
    return int(compile_cfunc(function, parameter_types).address)


def _get_data_pointer(_: Any, array: Any) -> Any:
    """Return a pointer to the data of the C-contiguous `array`, which the caller keeps alive."""

    def generate_code(context: Any, builder: Any, _: Any, operands: Any) -> Any:
        return context.make_array(array)(context, builder, operands[0]).data

    return types.CPointer(array.dtype)(array), generate_code


def _cast_address(_: Any, address: Any, scalar_type: Any) -> Any:
    """Return the integer `address` as a pointer to `scalar_type`, such as `np.float64`."""
    pointer_type = types.CPointer(scalar_type.instance_type)

    def generate_code(context: Any, builder: Any, _: Any, operands: Any) -> Any:
        return builder.inttoptr(operands[0], context.get_value_type(pointer_type))

    return pointer_type(address, scalar_type), generate_code


def _offset_pointer(_: Any, source: Any, index: Any) -> Any:
    """Return a pointer to `source[index]`."""

    def generate_code(context: Any, builder: Any, _: Any, operands: Any) -> Any:
        return builder.gep(operands[0], [operands[1]])

    return source(source, types.intp), generate_code


def _reinterpret_as_float(_: Any, bits: Any) -> Any:
    """Return the float32 that has the same bit pattern as the int32 `bits`."""

    def generate_code(context: Any, builder: Any, _: Any, operands: Any) -> Any:
        return builder.bitcast(operands[0], context.get_value_type(types.float32))

    return types.float32(types.int32), generate_code


def _load_scalar(_: Any, source: Any, index: Any) -> Any:
    """Return the integer `source[index]`, and keep the enclosing loop from being vectorized.

    For indexed loads LLVM would emit gather instructions, which are slower than scalar loads. It
    does not vectorize an atomic load, which with this ordering compiles to a plain one.
    """

    def generate_code(context: Any, builder: Any, _: Any, operands: Any) -> Any:
        address = builder.gep(operands[0], [operands[1]])
        return builder.load_atomic(address, "unordered", source.dtype.bitwidth // 8)

    return source.dtype(source, types.intp), generate_code


def _call_address(_: Any, address: Any, arguments: Any) -> Any:
    """Call the C function at `address` with the tuple `arguments`, and return its int64 result."""

    def generate_code(context: Any, builder: Any, _: Any, operands: Any) -> Any:
        values = [builder.extract_value(operands[1], i) for i in range(len(arguments))]
        prototype = ir.FunctionType(ir.IntType(64), [value.type for value in values])
        return builder.call(builder.inttoptr(operands[0], prototype.as_pointer()), values)

    return types.int64(address, arguments), generate_code


pointer: Callable[[Any], Pointer] = intrinsic(_get_data_pointer)
as_pointer: Callable[[int, type], Pointer] = intrinsic(_cast_address)
offset_pointer: Callable[[Pointer, Any], Pointer] = intrinsic(_offset_pointer)
as_float: Callable[[Any], Any] = intrinsic(_reinterpret_as_float)
load_scalar: Callable[[Pointer, Any], Any] = intrinsic(_load_scalar)
call_address: Callable[[int, tuple[Any, ...]], int] = intrinsic(_call_address)


@enable_disk_cache
@numba.njit  # type: ignore[untyped-decorator]
def _call_callback(addresses: Any) -> int:
    return call_address(addresses[0], (addresses[1], addresses[2], addresses[3], addresses[4]))


@functools.cache
def _compile_trampoline() -> Any:
    """Return the only overload of `_call_callback`. Dispatch would take as long as a step."""
    return _call_callback.compile((types.int64[::1],))


def bind_callback(address: int, *arrays: np.ndarray) -> Callable[[], int]:
    """Return a function that calls the callback at `address` on the four `arrays`.

    All five addresses are passed in one array, which Numba unboxes faster than four arrays.
    """
    addresses = np.array([address, *(array.ctypes.data for array in arrays)], np.int64)
    bound_callback = functools.partial(_compile_trampoline(), addresses)
    vars(bound_callback)["keep_alive"] = arrays
    return bound_callback
