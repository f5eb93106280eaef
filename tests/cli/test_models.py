import json
import subprocess
import sys

from typer.testing import CliRunner

from tests.registry.publishing import publish, served
from towerline.cli import app
from towerline.registry import Registry


def models(*arguments):
    result = CliRunner().invoke(app, ["models", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0
    return result.stdout


def test_list_rollback_and_promote(tmp_path):
    assert "No versions" in models("list", "--root", tmp_path)
    registry = Registry(tmp_path)
    publish(registry, "monday", day=1)
    publish(registry, "tuesday", day=2)

    assert models("rollback", "--root", tmp_path) == "monday is live.\n"
    rows = [line.split() for line in models("list", "--root", tmp_path).splitlines()]
    assert ["monday", "live", "-", "0.2500", "passed", "cold", "start"] in rows

    models("promote", "tuesday", "--root", tmp_path)
    listed = json.loads(models("list", "--root", tmp_path, "--json"))
    assert listed["live"] == served(registry) == "tuesday"
    assert [version["id"] for version in listed["versions"]] == ["monday", "tuesday"]


def test_help_runs_and_models_import_no_heavy_library(tmp_path):
    publish(Registry(tmp_path), "monday")
    script = f"""
import sys
from towerline.cli import app
root = ["--root", {str(tmp_path)!r}]
for words in (["--help"], ["run", "--help"], ["models", "list", *root], ["runs", "list", *root]):
    app(words, standalone_mode=False)
print({{"tensorflow", "kfp", "faiss", "sklearn", "pandas", "matplotlib"}} & set(sys.modules))
"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert "monday" in output
    assert output.endswith("set()\n")
