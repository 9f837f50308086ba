# An example caller. It tests a pull request on the wheels that last passed nightly.yml's gate,
# so that one bad nightly does not turn every pull request red. Both callers must name the same matrix file.
name: Pull request on GPUs

on:
  pull_request:

permissions:
  contents: read

concurrency:
  group: rocm-matrix-${{ github.ref }}
  cancel-in-progress: true

jobs:
  matrix:
    # Set the repository variable GPU_RUNNERS to `true` once the runners are registered. Forks never reach them.
    if: vars.GPU_RUNNERS == 'true' && github.event.pull_request.head.repo.full_name == github.repository
    uses: ./.github/workflows/matrix.yml
    with:
      matrix: matrices/ci.toml
      tool-repository: ${{ github.repository }}
      tool-ref: ${{ github.sha }}
      green-locks: true
