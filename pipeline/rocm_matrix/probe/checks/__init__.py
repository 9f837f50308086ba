"""Importing a module registers its checks. They run in this order: the likelier to upset a GPU, the later."""

# ruff: noqa: F401, I001
from . import idle  # First, before any reference has started threads on the CPU.
from . import device
from . import gemm
from . import conv
from . import layers
from . import train
from . import attention
from . import companions
from . import random_numbers
from . import dirty_memory
from . import weight_loading
from . import scatter
from . import float64
from . import fft
from . import sparse
from . import solvers
from . import models
from . import model_sizes
from . import rnn
from . import model_training
from . import ctc
from . import repeated_runs
from . import sweep
from . import limits
from . import limits_convolutions
from . import streams
from . import special_products
from . import graphs
from . import compilers
from . import benchmarks
from . import cliffs
from . import switches
from . import ops
from . import limits_large
from . import collectives
from . import process_exit


from ..registry import CHECKS

#: Import the list from here, since it is empty until the modules above are loaded.
__all__ = ["CHECKS"]
