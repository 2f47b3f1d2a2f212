"""A complex operator on a real x, as the real one that gives the real and the imaginary parts."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator

from hiergibbs.operators.blocks import Identity, Stacked, Zeros
from hiergibbs.operators.inputs import ForeignOperator, as_matrix, as_operator
from hiergibbs.operators.linear_map import LinearMap, Matrix, StructuredOperator, explicit
from hiergibbs.validation import Array, number_array


class ComplexOperator(Stacked):
    """The rows [Re A; Im A], in one block or two. The first block knows the grids."""

    def __init__(self, *blocks: LinearMap) -> None:
        super().__init__(*blocks)
        self.domain_operator: Any = blocks[0]

    @property
    def data_grid(self) -> tuple[int, ...] | None:
        """The shape of the complex data, if the operator knows it."""
        first = self.domain_operator
        if isinstance(first, Identity):
            return first.grid_shape
        return getattr(first, "frame_shape", None) or getattr(first, "output_grid", None)

    def explicit(self) -> Matrix:
        return explicit(self.blocks[0]) if len(self.blocks) == 1 else super().explicit()


def real_or_complex(value: Any, name: str) -> LinearMap:
    """Return a checked operator: a `ComplexOperator` if it has an imaginary part."""
    if isinstance(value, StructuredOperator | ForeignOperator):
        return value
    if hasattr(value, "matvec"):
        image = value.matvec(np.random.default_rng(0).standard_normal(value.shape[1]))
        if not np.iscomplexobj(image):
            return as_operator(value, name)
        parts = _Parts(value, 2 if has_imaginary_part(image) else 1)
        checked = ForeignOperator(parts, name)
        return ComplexOperator(checked) if parts.count == 2 else checked
    matrix = sparse.csr_array(value) if sparse.issparse(value) else number_array(value, name)
    if not np.iscomplexobj(matrix):
        return as_operator(value if sparse.issparse(value) else matrix, name)
    real = as_matrix(matrix.real, name)
    if not has_imaginary_part(matrix.data if sparse.issparse(matrix) else matrix):
        return real
    return _stacked(real, as_matrix(matrix.imag, name))


def as_complex(operator: LinearMap) -> ComplexOperator:
    """Give a real operator an imaginary part of zero."""
    if isinstance(operator, ComplexOperator):
        return operator
    if isinstance(operator, LinearOperator):
        return ComplexOperator(operator, Zeros(*operator.shape))
    return _stacked(operator, 0 * operator)


def has_imaginary_part(values: Any) -> bool:
    """Return whether it is more than rounding, such as an inverse FFT leaves."""
    if not np.iscomplexobj(values):
        return False
    real, imaginary = (np.nanmax(np.abs(part), initial=0) for part in (values.real, values.imag))
    return bool(imaginary > 64 * np.finfo(values.dtype).eps * real)


def _stacked(real: Matrix, imaginary: Matrix) -> ComplexOperator:
    if isinstance(real, np.ndarray):
        return ComplexOperator(np.vstack([real, imaginary]))
    return ComplexOperator(sparse.vstack([real, imaginary], format="csr"))


class _Parts:
    """The real part of a foreign operator's result and, if `count` is 2, the imaginary one."""

    def __init__(self, operator: Any, count: int) -> None:
        self.operator, self.count = operator, count
        self.shape = count * operator.shape[0], operator.shape[1]
        self.dims, self.dimsd = getattr(operator, "dims", None), getattr(operator, "dimsd", None)
        self.dtype = np.float32 if getattr(operator, "dtype", None) == np.complex64 else None

    def matvec(self, x: Array) -> Array:
        image = np.ravel(self.operator.matvec(x))
        return np.concatenate([image.real, image.imag][: self.count])

    def rmatvec(self, parts: Array) -> Array:
        # Re(Aᴴ (a + ib)) = (Re A)ᵀ a + (Im A)ᵀ b.
        data = np.array([1, 1j])[: self.count] @ parts.reshape(self.count, -1)
        return np.real(self.operator.rmatvec(data))
