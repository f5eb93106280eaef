"""A line per step and a bar in training, drawn from the steps' structured events."""

from pathlib import Path
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from towerline.steps import TITLES
from towerline.steps.events import StepEvent

_TITLE_WIDTH = max(map(len, TITLES.values()))


class StepDisplay:
    """Call it with each event. `logs` is the folder of the steps' logs."""

    def __init__(self, console: Console, logs: Path) -> None:
        self.step = ""
        """The latest step to start."""
        self._stated_cause = ""
        self._console, self._logs = console, logs
        self._warnings: list[str] = []
        self._quarter = 0
        self._bar = Progress(
            SpinnerColumn(),
            TextColumn(f"{{task.description:<{_TITLE_WIDTH}}}", markup=False),
            TimeElapsedColumn(),
            BarColumn(bar_width=20),
            TextColumn("{task.fields[detail]}", style="dim", markup=False),
            console=console,
            transient=True,
            redirect_stdout=False,
            refresh_per_second=4,
            disable=not console.is_terminal,
        )

    @property
    def cause(self) -> str:
        """Why the latest step failed. A killed step reports nothing, so its log is quoted."""
        if self._stated_cause:
            return self._stated_cause
        log = self._logs / f"{self.step}.log"
        output = log.read_text("utf-8", errors="replace") if log.exists() else ""
        last_line = output.strip().rpartition("\n")[2]
        return (
            f"the step {self.step} ended without a message, as when it runs out of memory; "
            f"its last line was: {last_line}"
        )

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def __call__(self, event: StepEvent) -> None:
        match event.kind:
            case "launched" if event.step != self.step:
                self._begin(event.step)
            case "progress":
                self._advance(event.done, event.total, event.text)
            case "warning":
                self._warnings.append(event.text)
            case "finished":
                self._end(event.step, Text("✓", "green"), f"{event.seconds:.1f} s", event.text)
            case "failed" | "refused":
                self._end(event.step, Text("✗", "red"), "", event.kind)
                self._stated_cause = event.text

    def _begin(self, step: str) -> None:
        self.step, self._quarter = step, 0
        self._clear_bar()
        self._bar.add_task(TITLES.get(step, step), total=None, detail="")

    def _advance(self, done: int, total: int, detail: str) -> None:
        for task in self._bar.task_ids:
            self._bar.update(task, completed=done, total=total, detail=detail)
        # A file or a CI log cannot show a bar, so it gets a line at each quarter.
        if self._bar.disable and (quarter := 4 * done // max(total, 1)) > self._quarter:
            self._quarter = quarter
            self._row(Text(" "), TITLES.get(self.step, ""), f"{done / total:.0%}", Text(detail))

    def _end(self, step: str, mark: Text, took: str, summary: str) -> None:
        self._clear_bar()
        self._row(mark, TITLES.get(step, step), took, Text(summary, "dim"))
        for warning in self._warnings:
            self._row(Text(" "), "", "", Text(warning, "yellow"))
        self._warnings.clear()

    def _row(self, mark: Text, title: str, took: str, text: Text) -> None:
        row = Table.grid(padding=(0, 1))
        row.add_column(width=1)
        row.add_column(width=_TITLE_WIDTH)
        row.add_column(width=8, justify="right")
        row.add_column(overflow="fold")
        row.add_row(mark, title, took, text)
        self._console.print(row)

    def _clear_bar(self) -> None:
        for task in self._bar.task_ids:
            self._bar.remove_task(task)
