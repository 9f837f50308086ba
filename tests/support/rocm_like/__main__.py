"""Make a ROCm-like Python for each kind of host: python -m support.rocm_like FOLDER PYTHON_WITH_CPU_TORCH"""

import sys

from rocm_matrix.util.text import assignments
from support.rocm_like import HOSTS, ready

for name, host in HOSTS.items():
    python, variables = ready(*sys.argv[1:3], host)
    print(f"# {name}: {host}\n{assignments(variables)} {python}\n")
