"""What the ROCm-like wheel installs as `_rocm_like`. It runs in the Python under test, and never in the tests' own."""
