# An example caller. It needs the self-hosted runners that matrices/ci.toml names.
name: Nightly

on:
  schedule:
    - cron: "17 5 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency: rocm-matrix-nightly

jobs:
  matrix:
    # Set the repository variable GPU_RUNNERS to `true` once the runners are registered.
    if: vars.GPU_RUNNERS == 'true'
    uses: ./.github/workflows/matrix.yml
    with:
      matrix: matrices/ci.toml
      tool-repository: ${{ github.repository }}
      tool-ref: ${{ github.sha }}
