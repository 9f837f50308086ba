"""How a moving line looks: a bar with rate and time left for a download, and the time so far for anything else."""

from __future__ import annotations

from rich import progress
from rich.console import Console, RenderableType
from rich.table import Column, Table
from rich.text import Text


class _Activity(progress.ProgressColumn):
    def __init__(self) -> None:
        super().__init__(Column(no_wrap=True))
        self._of_download = (
            progress.BarColumn(bar_width=20),
            progress.DownloadColumn(),
            progress.TransferSpeedColumn(),
            progress.TimeRemainingColumn(compact=True),
        )
        self._of_other = (progress.TimeElapsedColumn(),)

    def render(self, task: progress.Task) -> RenderableType:
        columns = self._of_download if task.total else self._of_other
        row = Table.grid(padding=(0, 1))
        row.add_row(Text(task.description, no_wrap=True), *(column(task) for column in columns))
        return row


def make_display() -> progress.Progress:
    """Make the display on stderr. It leaves nothing behind when it stops."""
    spinner = progress.SpinnerColumn("line")
    return progress.Progress(spinner, _Activity(), console=Console(stderr=True), transient=True, redirect_stdout=False)
