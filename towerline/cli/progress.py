"""A line per step and a bar in training, drawn from the steps' plain log lines."""

import re
from pathlib import Path
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from towerline.steps import TITLES

_TITLE_WIDTH = max(map(len, TITLES.values()))
_TRAINING = re.compile(r"step (\d+)/(\d+) (.*)")
_FINISHED = re.compile(r"(\w+) finished in ([\d.]+) s and \d+ MB: ?(.*)")
_STOPPED = re.compile(r"(\w+) (failed|refused): (.*)")
_KFP = re.compile(r"\[KFP Executor |[\d:.]+ - [A-Z]+ - |-+$")


class StepDisplay:
    """Takes every line of every step, keeps it in that step's log, and shows what matters."""

    def __init__(self, console: Console, logs: Path) -> None:
        self.step = ""
        """The latest step to start."""
        self._stated_cause = self._last_line = ""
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
        """Why the latest step failed. A killed process can only be quoted."""
        return self._stated_cause or (
            f"the step {self.step} ended without a message, as when it runs out of memory; "
            f"its last line was: {self._last_line}"
        )

    def __enter__(self) -> Self:
        self._logs.mkdir(parents=True, exist_ok=True)
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def __call__(self, step: str, line: str) -> None:
        with (self._logs / f"{step}.log").open("a", encoding="utf-8") as log:
            log.write(f"{line}\n")
        if step != self.step:
            self._begin(step)
        line = line.strip()
        if training := _TRAINING.fullmatch(line):
            self._advance(int(training[1]), int(training[2]), training[3])
        elif (finished := _FINISHED.fullmatch(line)) and finished[1] == step:
            self._end(Text("✓", "green"), f"{finished[2]} s", finished[3])
        elif (stopped := _STOPPED.fullmatch(line)) and stopped[1] == step:
            self._end(Text("✗", "red"), "", stopped[2])
            self._stated_cause = stopped[3]
        elif line.startswith("warning: "):
            self._warnings.append(line.removeprefix("warning: "))
        if line and not _KFP.match(line):
            self._last_line = line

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

    def _end(self, mark: Text, took: str, summary: str) -> None:
        self._clear_bar()
        self._row(mark, TITLES.get(self.step, self.step), took, Text(summary, "dim"))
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
