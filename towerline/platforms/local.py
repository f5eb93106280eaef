"""Running the pipeline on this machine, through kfp.local."""

import io
import re
import sys
import threading
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, redirect_stdout, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import yaml
from google.protobuf.json_format import MessageToDict
from kfp import local
from kfp.components import load_component_from_text
from kfp.dsl.base_component import BaseComponent
from pydantic import ValidationError

from towerline.errors import TowerlineError
from towerline.steps.events import EVENTS_VARIABLE, Listener, StepEvent

_POLL_SECONDS = 0.1
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
# Runs the command that follows it, with its output in the step's log.
_WRAPPER = f"""
printf '%s\\n' "$TOWERLINE_LAUNCHED" >>"${EVENTS_VARIABLE}"
"$0" "$@" >>"$TOWERLINE_STEP_LOG" 2>&1
printf '%s\\n' "$TOWERLINE_EXITED" >>"${EVENTS_VARIABLE}"
"""


def execute(
    pipeline: BaseComponent,
    parameters: Mapping[str, str],
    artifacts: Path,
    logs: Path,
    listen: Listener = lambda event: None,
) -> bool:
    """Run each step as a process of this Python, and say whether all succeeded.

    A step's output goes to `logs`/STEP.log. `listen` is called from another thread.
    """
    kinds: Counter[str] = Counter()

    def count_and_listen(event: StepEvent) -> None:
        kinds[event.kind] += 1
        listen(event)

    logs.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory() as scratch, warnings.catch_warnings(), redirect_stdout(io.StringIO()):
        # kfp warns that images, resources and display names mean nothing here.
        warnings.filterwarnings("ignore", module=r"kfp\.")
        events, workspace = Path(scratch, "events.jsonl"), Path(scratch, "workspace")
        workspace.mkdir()
        adapted = _adapted(pipeline, logs.absolute(), events)
        local.init(local.SubprocessRunner(use_venv=False), str(artifacts), str(workspace))
        try:
            with _tailing(events, count_and_listen):
                adapted(**parameters)
        except RuntimeError as error:
            # kfp raises the same type for a failed step and for a pipeline that it cannot run.
            if kinds["launched"] > kinds["exited"]:
                return False
            raise TowerlineError(f"kfp.local: {_COLOUR.sub('', str(error))}") from None
    return True


def _adapted(pipeline: BaseComponent, logs: Path, events: Path) -> BaseComponent:
    """A copy of the pipeline whose Python components are launched through the wrapper."""
    spec = MessageToDict(pipeline.pipeline_spec)
    for name, executor in spec["deploymentSpec"]["executors"].items():
        container = executor.get("container", {})
        # kfp.local rejects all but lightweight Python components, with a message of its own.
        if not any("ephemeral_component.py" in part for part in container.get("command", ())):
            continue
        step = name.removeprefix("exec-").replace("-", "_")
        variables = _protect_from_substitution(container) | {
            EVENTS_VARIABLE: str(events),
            "TOWERLINE_STEP_LOG": str(logs / f"{step}.log"),
            "TOWERLINE_LAUNCHED": StepEvent(step=step, kind="launched").model_dump_json(),
            "TOWERLINE_EXITED": StepEvent(step=step, kind="exited").model_dump_json(),
        }
        container["command"] = ["sh", "-ec", _WRAPPER, *container["command"]]
        container.setdefault("env", []).extend(
            {"name": variable, "value": value} for variable, value in variables.items()
        )
    return load_component_from_text(yaml.safe_dump(spec))


def _protect_from_substitution(container: dict[str, Any]) -> dict[str, str]:
    """Rewrite a component's command, and return the environment variables that it then needs.

    kfp.local replaces `python3` with the unquoted interpreter path throughout a command, users'
    paths included. It spares only the environment and the launcher's `$0`, which holds the
    component's source. So the executor input, with all parameters and paths, becomes `$0`, and
    the source, the function's name and the interpreter move to the environment.
    """
    *before, launcher, source = container["command"]
    input_flag, executor_input, function_flag, function, *container["args"] = container["args"]
    arguments = f'{input_flag} "$0" {function_flag} "$TOWERLINE_FUNCTION" "$@"'
    launcher = launcher.replace('"$0"', '"$TOWERLINE_SOURCE"').replace('"$@"', arguments)
    scripts = [part.replace("python3", '"$TOWERLINE_PYTHON"') for part in (*before, launcher)]
    container["command"] = [*scripts, executor_input]
    return {
        "TOWERLINE_PYTHON": sys.executable,
        "TOWERLINE_SOURCE": source,
        "TOWERLINE_FUNCTION": function,
    }


@contextmanager
def _tailing(file: Path, listen: Listener) -> Iterator[None]:
    """Pass on each event appended to `file`. All have been passed on when the block ends."""
    file.touch()
    ended = threading.Event()

    def tail() -> None:
        partial, last = b"", False
        with file.open("rb", buffering=0) as stream:
            while not last:
                last = ended.wait(_POLL_SECONDS)
                *lines, partial = (partial + stream.readall()).split(b"\n")
                for line in lines:
                    with suppress(ValidationError):  # a full disk can truncate a line
                        listen(StepEvent.model_validate_json(line))

    with ThreadPoolExecutor(1) as pool:
        reader = pool.submit(tail)
        try:
            yield
        finally:
            ended.set()
        reader.result()
