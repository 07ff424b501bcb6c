"""The spatial covariance of two channels in one frequency bin, as four real numbers."""

from rtloc.grid import Floats
from rtloc.jit.compile import subkernel
from rtloc.jit.simd import Vector, load

ENTRIES = 4
LEFT_POWER, RIGHT_POWER, CROSS_REAL, CROSS_IMAGINARY = range(ENTRIES)  # the cross term is left times conjugate right


@subkernel
def outer_product_at(spectrum: Floats, k: int) -> tuple[Vector, ...]:
    """Compute the entries of x x' for 32 bins of `spectrum` (ear, real or imaginary, bins), starting at bin `k`."""
    left_real, left_imaginary = load(spectrum, (0, 0, k)), load(spectrum, (0, 1, k))
    right_real, right_imaginary = load(spectrum, (1, 0, k)), load(spectrum, (1, 1, k))
    return (
        left_real * left_real + left_imaginary * left_imaginary,
        right_real * right_real + right_imaginary * right_imaginary,
        left_real * right_real + left_imaginary * right_imaginary,
        left_imaginary * right_real - left_real * right_imaginary,
    )
