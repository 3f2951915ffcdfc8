"""Benchmarks (`python -m benchmarks`) and a soak (`python -m benchmarks.soak`)."""
