# A reusable workflow: lock once on a hosted runner, run on self-hosted GPUs, merge and gate.
# Two caches outlive a run: the history of nights, and the locks of the last run that passed the gate.
# Inputs reach the commands only as variables, never as text in a shell line.
# `uv tool` ignores the calling project's [tool.uv] settings, which `uv pip` would apply to this tool.
# Folders go under build/, where setuptools does not take them for the calling project's packages.
name: ROCm matrix

on:
  workflow_call:
    inputs:
      matrix:
        description: The matrix file in the calling repository, with [runners] and [policy].
        type: string
        required: true
      tool-repository:
        description: The OWNER/NAME of the repository that holds rocm-matrix.
        type: string
        required: true
      tool-ref:
        description: The commit or tag of rocm-matrix to use. It should be the one that `uses` names.
        type: string
        required: true
      container:
        description: The image in which the Linux jobs test. Without one, they test on the runner itself.
        type: string
        default: ""
      container-options:
        description: The options of `docker create` for the jobs that have a GPU.
        type: string
        default: --device /dev/kfd --device /dev/dri --group-add video --shm-size 8g --uts host
      submodules:
        description: As for actions/checkout, `true` or `recursive`.
        type: string
        default: "false"
      green-locks:
        description: Test the wheels that last passed the gate, in place of the newest. Such a run saves no cache.
        type: boolean
        default: false
      timeout-minutes:
        description: The limit for each GPU job.
        type: number
        default: 240
    secrets:
      variables:
        description: Lines of NAME=VALUE, which become variables for locking, building and testing. No report shows them.
      checkout-token:
        description: A token that can read the calling repository and its private submodules.

permissions:
  contents: read

env:
  ROCM_MATRIX_MATRIX: ${{ inputs.matrix }}

jobs:
  plan:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    outputs:
      matrix: ${{ steps.list.outputs.matrix }}
      enabled: ${{ steps.list.outputs.enabled }}
    steps:
      - uses: actions/checkout@v5
        with:
          submodules: ${{ inputs.submodules }}
          token: ${{ secrets.checkout-token || github.token }}
          persist-credentials: false
      - uses: actions/checkout@v5
        with:
          repository: ${{ inputs.tool-repository }}
          ref: ${{ inputs.tool-ref }}
          path: .rocm-matrix
          persist-credentials: false
      - uses: astral-sh/setup-uv@v7
        with:
          working-directory: .rocm-matrix
          enable-cache: false
          tool-dir: ${{ runner.temp }}/tools
          tool-bin-dir: ${{ runner.temp }}/bin
      - run: uv tool install --python 3.12 ./.rocm-matrix
      - run: uv run --no-project --no-config --python 3.12 .rocm-matrix/.github/export_secrets.py
        env:
          SECRET_VARIABLES: ${{ secrets.variables }}
      - id: list
        run: rocm-matrix list --format github
      # The key holds the matrix file's hash, so a change to that file gets new locks.
      - id: green
        if: inputs.green-locks
        uses: actions/cache/restore@v5
        with:
          path: build/locks
          key: rocm-green-locks-${{ hashFiles(inputs.matrix) }}-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: rocm-green-locks-${{ hashFiles(inputs.matrix) }}-
        continue-on-error: true
      - if: inputs.green-locks && !steps.green.outputs.cache-matched-key
        run: echo "::warning::No green locks are cached for this matrix file, so the newest wheels are tested."
      # A cell that cannot be locked or audited must not block the others. The gate judges it.
      - if: ${{ !steps.green.outputs.cache-matched-key }}
        run: rocm-matrix lock -j 4 --no-build --out build/locks
        continue-on-error: true
      - uses: actions/upload-artifact@v6
        with: { name: rocm-locks, path: build/locks, overwrite: true }
      - run: rocm-matrix audit --without-runner --locks build/locks --out build/results
        continue-on-error: true
        timeout-minutes: 100
      - uses: actions/upload-artifact@v6
        with: { name: rocm-results-audit, path: build/results, if-no-files-found: ignore, overwrite: true }

  run:
    name: ${{ matrix.name }}
    needs: plan
    # GitHub fails on an empty matrix. And code from a fork never reaches a self-hosted machine.
    if: >-
      needs.plan.outputs.enabled == 'true'
      && github.event_name != 'issue_comment'
      && (!github.event.pull_request || github.event.pull_request.head.repo.full_name == github.repository)
      && (!github.event.workflow_run || github.event.workflow_run.head_repository.full_name == github.repository)
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    runs-on: ${{ matrix.runs-on }}
    # An empty image means no container. The CPU cell's hosted runner has no GPU devices to pass on.
    container:
      image: ${{ matrix.os == 'linux' && inputs.container || '' }}
      options: ${{ matrix.gfx != 'cpu' && inputs.container-options || '--shm-size 2g' }}
    timeout-minutes: ${{ inputs.timeout-minutes }}
    steps:
      - uses: actions/checkout@v5
        with:
          submodules: ${{ inputs.submodules }}
          token: ${{ secrets.checkout-token || github.token }}
          persist-credentials: false
      - uses: actions/checkout@v5
        with:
          repository: ${{ inputs.tool-repository }}
          ref: ${{ inputs.tool-ref }}
          path: .rocm-matrix
          persist-credentials: false
      - uses: astral-sh/setup-uv@v7
        with:
          working-directory: .rocm-matrix
          enable-cache: false
          tool-dir: ${{ runner.temp }}/tools
          tool-bin-dir: ${{ runner.temp }}/bin
      - run: uv tool install --python 3.12 ./.rocm-matrix
      - run: uv run --no-project --no-config --python 3.12 .rocm-matrix/.github/export_secrets.py
        env:
          SECRET_VARIABLES: ${{ secrets.variables }}
      - uses: actions/download-artifact@v7
        with: { name: rocm-locks, path: build/locks }
      - run: rocm-matrix clean --older-than 7
      # Naming the cells makes a GPU that has vanished an exit code 3, not a quiet skip.
      - run: rocm-matrix run -j 2 --waivers --locks build/locks --out build/results
        env:
          ROCM_MATRIX_CELL: ${{ matrix.cells }}
      - uses: actions/upload-artifact@v6
        if: always()
        with:
          name: rocm-results-${{ matrix.name }}
          path: build/results
          if-no-files-found: ignore
          overwrite: true

  report:
    needs: [plan, run]
    if: always()
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
        with:
          submodules: ${{ inputs.submodules }}
          token: ${{ secrets.checkout-token || github.token }}
          persist-credentials: false
      - uses: actions/checkout@v5
        with:
          repository: ${{ inputs.tool-repository }}
          ref: ${{ inputs.tool-ref }}
          path: .rocm-matrix
          persist-credentials: false
      - uses: astral-sh/setup-uv@v7
        with:
          working-directory: .rocm-matrix
          enable-cache: false
          tool-dir: ${{ runner.temp }}/tools
          tool-bin-dir: ${{ runner.temp }}/bin
      - run: uv tool install --python 3.12 ./.rocm-matrix
      - uses: actions/download-artifact@v7
        with: { pattern: rocm-results-*, path: build/results }
        continue-on-error: true
      - uses: actions/cache/restore@v5
        with:
          path: build/history
          key: rocm-history-${{ inputs.matrix }}-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: rocm-history-${{ inputs.matrix }}-
        continue-on-error: true
      # The summary must be published whatever the verdict, so the step after it decides.
      - run: rocm-matrix report build/results --expect --gate --history-dir build/history --out reports
        continue-on-error: true
      - run: cat reports/summary.md >> "$GITHUB_STEP_SUMMARY"
      - name: Gate
        run: rocm-matrix qualify reports
      - uses: actions/upload-artifact@v6
        if: always()
        with: { name: rocm-reports, path: reports, overwrite: true }
      - uses: actions/cache/save@v5
        if: ${{ !cancelled() && !inputs.green-locks }}
        with:
          path: build/history
          key: rocm-history-${{ inputs.matrix }}-${{ github.run_id }}-${{ github.run_attempt }}
        continue-on-error: true
      # The last two steps run only if the gate passed.
      - uses: actions/download-artifact@v7
        if: ${{ !inputs.green-locks }}
        with: { name: rocm-locks, path: build/locks }
      - uses: actions/cache/save@v5
        if: ${{ !inputs.green-locks }}
        with:
          path: build/locks
          key: rocm-green-locks-${{ hashFiles(inputs.matrix) }}-${{ github.run_id }}-${{ github.run_attempt }}
        continue-on-error: true
