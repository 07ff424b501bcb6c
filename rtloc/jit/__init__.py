"""Compiling kernels with numba: options, the cache, SIMD vectors and fences. All LLVM code is here."""
