"""SciPy's BLAS and LAPACK, callable from cached kernels.

A kernel writes `gemm("N", "T", m, n, k, 1.0, (a, offset), lda, ...)` with Fortran's argument
order. Scalars are passed by value, and a matrix as (flat array, offset of its first entry).
"""

from typing import Any

import llvmlite.binding
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic

_INTEGER = ir.IntType(32)
_POINTER = ir.IntType(8).as_pointer()


def _reference(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if isinstance(kind, types.StringLiteral):
        return cgutils.alloca_once_value(builder, ir.IntType(8)(ord(kind.literal_value)))
    if isinstance(kind, types.Integer):
        return cgutils.alloca_once_value(builder, context.cast(builder, value, kind, types.int32))
    if isinstance(kind, types.Float):
        return cgutils.alloca_once_value(builder, value)
    array, offset = cgutils.unpack_tuple(builder, value)
    return builder.gep(context.make_array(kind[0])(context, builder, array).data, [offset])


def _routine(library: str, name: str) -> Any:
    """Wrap a routine. The call returns LAPACK's `info`, which is zero for BLAS."""
    # Cached code finds the routine by name; an address would differ from one process to the next.
    symbol = f"hiergibbs_{name}"
    address = get_cython_function_address(f"scipy.linalg.cython_{library}", name)
    llvmlite.binding.add_symbol(symbol, address)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        arguments = zip(signature.args[0], cgutils.unpack_tuple(builder, values[0]), strict=True)
        references = [_reference(context, builder, *argument) for argument in arguments]
        info = cgutils.alloca_once_value(builder, _INTEGER(0))
        if library == "lapack":
            references.append(info)
        prototype = ir.FunctionType(ir.VoidType(), [_POINTER] * len(references))
        function = cgutils.get_or_insert_function(builder.module, prototype, symbol)
        builder.call(function, [builder.bitcast(r, _POINTER) for r in references])
        return builder.load(info)

    @intrinsic(prefer_literal=True)
    def call(typing_context: Any, *arguments: Any) -> Any:
        return types.int32(types.StarArgTuple.from_types(arguments)), generate

    return call


gemm = _routine("blas", "dgemm")
gemv = _routine("blas", "dgemv")
syrk = _routine("blas", "dsyrk")
symm = _routine("blas", "dsymm")
trsm = _routine("blas", "dtrsm")
trsv = _routine("blas", "dtrsv")
potrf = _routine("lapack", "dpotrf")
potri = _routine("lapack", "dpotri")
geqrt = _routine("lapack", "dgeqrt")
gemqrt = _routine("lapack", "dgemqrt")
