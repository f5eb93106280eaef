"""Running the pipeline on this machine, through kfp.local."""

import io
import re
import shlex
import threading
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING
from unittest.mock import patch

if TYPE_CHECKING:
    from kfp.dsl.base_component import BaseComponent

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_TASK_START = re.compile(r"- INFO - Executing task '([\w-]+)'$")


def execute(pipeline: "BaseComponent", parameters: Mapping[str, str], pipeline_root: Path) -> bool:
    """Run each step as a process of this Python, and say whether all succeeded."""
    from kfp import local
    from kfp.local import subprocess_task_handler

    with (
        TemporaryDirectory() as workspace,
        warnings.catch_warnings(),
        patch.object(subprocess_task_handler, "replace_python_executable", _with_interpreter),
    ):
        # kfp warns that images, resources and display names mean nothing here.
        warnings.filterwarnings("ignore", module=r"kfp\.")
        local.init(local.SubprocessRunner(use_venv=False), str(pipeline_root), workspace)
        try:
            pipeline(**parameters)
        except RuntimeError as error:
            if "Inner task failed" not in str(error):
                raise
            return False
    return True


def _with_interpreter(command: list[str], interpreter: str) -> list[str]:
    """kfp's own version replaces `python3` in users' paths too, and quotes nothing."""
    launcher = next(i for i, part in enumerate(command) if "ephemeral_component.py" in part) + 1
    scripts = [part.replace("python3", shlex.quote(interpreter)) for part in command[:launcher]]
    return scripts + command[launcher:]


@contextmanager
def output_to(listen: Callable[[str, str], None]) -> Iterator[None]:
    """Hand each line that kfp.local prints to `listen`, with the name of the step it is from."""
    with redirect_stdout(_StepLines(listen)):
        yield


class _StepLines(io.TextIOBase):
    """kfp.local prints each parallel step from a thread of its own, so lines are kept by thread."""

    def __init__(self, listen: Callable[[str, str], None]) -> None:
        self._listen = listen
        self._lock = threading.Lock()
        self._unfinished: dict[int, str] = defaultdict(str)
        self._step: dict[int, str] = {}

    def write(self, text: str) -> int:
        thread = threading.get_ident()
        with self._lock:
            *lines, self._unfinished[thread] = (self._unfinished[thread] + text).split("\n")
            for line in lines:
                plain = _COLOUR.sub("", line).removeprefix("    ").rstrip()
                if started := _TASK_START.search(plain):
                    self._step[thread] = started[1].replace("-", "_")
                if thread in self._step:
                    self._listen(self._step[thread], plain)
        return len(text)
