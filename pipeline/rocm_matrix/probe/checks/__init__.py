"""Importing a module registers its checks. They run in this order: the likelier to upset a GPU, the later."""

# ruff: noqa: F401, I001
from . import device
from . import gemm
from . import conv
from . import layers
from . import train
from . import attention
from . import companions
from . import compilers
from . import benchmarks
from . import collectives
from . import process_exit
