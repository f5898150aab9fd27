"""Compiles kernels before they are needed, on all cores."""
