"""What the tests and the benchmarks share: sounds, sound servers, and plain NumPy references."""
