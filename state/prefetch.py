"""Asking the processor for memory early.

The rows that a kernel needs lie anywhere in a table. Once it outgrows the caches, waiting for each
in turn would make the time for each user grow with the population.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


@intrinsic  # type: ignore[untyped-decorator]
def prefetch(typing: Any, array: Any, row: Any, offset_bytes: Any) -> Any:
    """In a kernel: start to load the cache line at this offset in a row. It changes no result."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        held = context.make_array(array)(context, builder, arguments[0])
        index, offset = (
            context.cast(builder, value, kind, types.intp)
            for value, kind in zip(arguments[1:], signature.args[1:], strict=True)
        )
        offset = builder.add(builder.mul(index, builder.extract_value(held.strides, 0)), offset)
        address = cgutils.pointer_add(builder, held.data, offset, cgutils.voidptr_t)
        flags = [cgutils.int32_t(flag) for flag in (0, 3, 1)]  # To read, to keep, and data.
        kind = ir.FunctionType(ir.VoidType(), [address.type, *(flag.type for flag in flags)])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, *flags])

    return types.void(array, row, offset_bytes), generate
