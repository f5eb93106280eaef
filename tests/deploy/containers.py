"""Running the command line, and running what it deploys as a platform would."""

import json
import os
import re
import sys
from contextlib import contextmanager
from pathlib import Path

from typer.testing import CliRunner

from tests.programs import free_ports, running
from tests.serving.asking import connect
from towerline.cli import app


def deploy(folder, settings, *arguments):
    """A user's mistake comes out as its TowerlineError."""
    (config := folder / "config.json").write_text(json.dumps(settings))
    words = ["deploy", "--config", *map(str, (config, *arguments))]
    result = CliRunner().invoke(app, words, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def expanded(text, variables):
    """Kubernetes' rule, which is Vertex's too: `$$` is `$`, and `$(NAME)` a known variable."""
    return re.sub(r"\$\$|\$\((\w+)\)", lambda m: variables.get(m[1], m[0]) if m[1] else "$", text)


@contextmanager
def container(command, variables, port, ready_path, folder):
    """Gives a client once the probe passes. Only the address changes, to one on loopback."""
    words = [expanded(word, variables) for word in command]
    [free] = free_ports(1)
    words[words.index("--host=0.0.0.0")] = "--host=127.0.0.1"
    words[words.index(f"--port={port}")] = f"--port={free}"
    image = {"PATH": str(Path(sys.executable).parent), "HOME": str(folder), "TMPDIR": str(folder)}
    offline = ("NO_GCE_CHECK", "AWS_EC2_METADATA_DISABLED", "STORAGE_EMULATOR_HOST", "PYTHONPATH")
    inherited = {name: os.environ[name] for name in offline if name in os.environ}
    assignments = [f"{name}={value}" for name, value in (image | inherited | variables).items()]
    with (
        connect(f"http://127.0.0.1:{free}") as client,
        running(
            ["env", "-i", *assignments, *words],
            folder / "container.log",
            lambda: client.get(ready_path).status_code == 200,
        ) as process,
    ):
        yield client
        process.terminate()
        process.wait(60)
