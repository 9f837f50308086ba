name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  tests:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, windows-latest]
        python: ["3.10", "3.13"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with: { persist-credentials: false, fetch-depth: 0 }
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: python -m pip install nox
      # The tests reach no index of PyTorch's, and would otherwise take PyPI's CUDA build of several gigabytes.
      - run: python -m pip download torch --no-deps --index-url https://download.pytorch.org/whl/cpu --dest .nox/wheels
      - run: python -m nox -s lint tests -- -n auto -m "slow or not slow"
        env:
          UV_FIND_LINKS: ${{ github.workspace }}/.nox/wheels
      - run: python -m nox -s matrix -- --suite smoke
