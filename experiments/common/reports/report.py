"""Write `report.md` and its plots, and print the same to the terminal."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from .. import provenance
from ..files import replacing
from . import escape, summary


class Report:
    """Collects sections in order. All text is escaped, so it may come from the user.

    `show=False` keeps a section out of the terminal.
    """

    def __init__(self, title: str, folder: Path) -> None:
        self.folder = folder
        self._console = Console()
        if not self._console.is_terminal:
            self._console.width = 240  # a log file has no edge at which to fold a table
        self._markdown = [f"# {escape.markdown(title)}"]
        self._terminal: list[RenderableType] = [Text(escape.printable(title), style="bold")]
        for remark in provenance.remarks(folder):
            self.text(remark)

    def text(self, paragraph: str, *, show: bool = True) -> None:
        """Add a paragraph."""
        self._markdown.append(escape.markdown(paragraph))
        if show:
            self._terminal.append(Text(escape.printable(paragraph)))

    def provenance(self, results: pd.DataFrame) -> None:
        """Add a paragraph that names the devices and the seeds."""
        seeds = sorted(set(results.seed))
        consecutive = len(seeds) > 2 and seeds[-1] - seeds[0] == len(seeds) - 1
        listed = f"{seeds[0]} to {seeds[-1]}" if consecutive else ", ".join(map(str, seeds))
        devices = "; ".join(results.device.unique())
        self.text(f"Device: {devices}. Seeds: {listed}. Runs: {len(results)}.")

    def table(self, heading: str, frame: pd.DataFrame, *, show: bool = True) -> None:
        """Add a table under a heading, unless it is empty. The index is left out."""
        if frame.empty:
            return
        header, rows = list(frame.columns), list(frame.itertuples(index=False))
        lines = [list(map(escape.markdown, row)) for row in [header, *rows]]
        lines.insert(1, ["---"] * len(header))
        self._markdown.append(f"## {escape.markdown(heading)}")
        self._markdown.append("\n".join(f"| {' | '.join(line)} |" for line in lines))
        if show:
            self._terminal.append(Text(f"\n{escape.printable(heading)}", style="bold"))
            for part in _parts_that_fit(frame.map(escape.printable), self._console.width):
                self._terminal += [_terminal_table(part), ""]

    def costs(
        self,
        results: pd.DataFrame,
        settings: Sequence[str],
        models: Sequence[str],
        paper_parameters: summary.PaperFigures | None = None,
    ) -> None:
        """Add the tables of the `parameters` and `seconds` columns."""
        parameters = summary.metric_table(
            results, "parameters", settings, models, paper=paper_parameters, digits=0, spread=False
        )
        self.table("Parameters", parameters)
        seconds = summary.metric_table(results, "seconds", settings, models, digits=2, spread=False)
        self.table("Seconds of training per run, without compiling", seconds, show=False)

    def figure(self, name: str, figure: Figure, caption: str) -> None:
        """Save a plot as `name`.png and show it in the report."""
        with replacing(self.folder / f"{name}.png") as path:
            figure.savefig(path, dpi=100)
        self._markdown.append(f"![{escape.markdown(caption)}]({name}.png)")

    def write(self) -> None:
        self.save()
        self.show(self.folder)

    def save(self) -> None:
        with replacing(self.folder / "report.md") as partial:
            partial.write_text("\n\n".join(self._markdown) + "\n", encoding="utf-8")

    def show(self, folder: Path) -> None:
        """Print the sections, and where the report lies."""
        path = folder / "report.md"
        for section in self._terminal:
            self._console.print(section)
        self._console.print(Text(f"Report: {escape.printable(path)}"), soft_wrap=True)


def _parts_that_fit(cells: pd.DataFrame, width: int) -> Iterator[pd.DataFrame]:
    """Split a wide table by columns. Each part repeats those that tell the rows apart."""
    count = cells.shape[1]
    widths = [2 + max(len(str(name)), *map(len, column)) for name, column in cells.items()]
    labels = next((n for n in range(1, count) if not cells.iloc[:, :n].duplicated().any()), count)
    part = list(range(labels))
    for column in range(labels, count):
        if len(part) > labels and sum(widths[i] for i in [*part, column]) > width:
            yield cells.iloc[:, part]
            part = part[:labels]
        part.append(column)
    yield cells.iloc[:, part]


def _terminal_table(cells: pd.DataFrame) -> Table:
    table = Table(box=box.SIMPLE_HEAD, padding=(0, 1, 0, 0), show_edge=False)
    for name in cells.columns:
        table.add_column(Text(escape.printable(name)), overflow="fold")
    for row in cells.itertuples(index=False):
        table.add_row(*map(Text, row))
    return table
