"""Setting up the release gate from a matrix file and the options, for `qualify` and `report --gate`."""

from __future__ import annotations

import datetime

from msgspec.structs import replace

from rocm_matrix.analysis.gate import Gate, qualify
from rocm_matrix.analysis.gate.record import SignOff
from rocm_matrix.errors import UsageError
from rocm_matrix.files import user_path
from rocm_matrix.matrix.load import Matrix, load_matrix, no_matrix
from rocm_matrix.matrix.schema import ALL_AXES, MatrixFile, Policy
from rocm_matrix.records.merge import read_baseline
from rocm_matrix.records.results import Results
from rocm_matrix.run.selection import CellOptions, named_targets, read_axes, select


def make_gate(options: CellOptions, narrowed_by: str) -> Gate:
    """Load all that results are held against. `narrowed_by` describes the options, other than `--matrix`."""
    matrix = load_matrix(options.matrix) if options.matrix else no_matrix()
    if options.matrix and _says_nothing(matrix.file, options):
        raise UsageError(f"{matrix.name}: the file is empty, so it requires nothing. Add [matrix] and [policy] tables.")

    if matrix.file.policy is None and not _names_cells(matrix.file):
        if options.cell:
            raise UsageError("--cell picks among the cells of a matrix file. Name one that has cells, with --matrix.")
        named = replace(read_axes(options, matrix), gfx=named_targets(options.gfx, matrix))
        return Gate(matrix=matrix, named=named)

    selection = select(options)
    all_cells = selection.cells
    if narrowed_by:
        all_cells = select(CellOptions(matrix=options.matrix, wheels=options.wheels)).cells
    return Gate(
        matrix=selection.matrix,
        cells=selection.cells,
        all_cells=all_cells,
        narrowed_by=narrowed_by,
        baseline=_baseline(matrix),
    )


def sign(results: Results, gate: Gate, options: CellOptions) -> SignOff:
    """Apply the gate at this moment."""
    signoff = qualify(results, gate, datetime.datetime.now(datetime.timezone.utc))
    cell_options = [f"--cell={cell_id}" for cell_id in options.cell]
    return replace(signoff, selection=(*options.arguments, *cell_options))


def _says_nothing(file: MatrixFile, options: CellOptions) -> bool:
    """Say whether a file is empty. A bare [policy] line counts as content only if the options name the release."""
    if file == MatrixFile(policy=Policy()):
        return not (options.rocm or options.channel or options.wheels)
    return file == MatrixFile()


def _names_cells(file: MatrixFile) -> bool:
    has_axis = any(getattr(file.matrix, axis) for axis in ALL_AXES)
    return has_axis or file.matrix.reference or bool(file.include or file.local)


def _baseline(matrix: Matrix) -> Results | None:
    if matrix.file.policy is None or not matrix.file.policy.baseline:
        return None
    try:
        return read_baseline(matrix.folder / user_path(matrix.file.policy.baseline))
    except UsageError as error:
        raise UsageError(f"{matrix.name}: policy.baseline: {error}") from None
