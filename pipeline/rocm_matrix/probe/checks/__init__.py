"""Importing a module registers its checks. They run in this order: the likelier to upset a GPU, the later."""

from . import device, gemm, conv, layers, train, attention, libraries, compilers, benchmarks, collective, process_exit  # noqa: F401, I001
