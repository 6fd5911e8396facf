"""Vector registers, threads and memory for the kernels."""
