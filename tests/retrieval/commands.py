from typer.testing import CliRunner

from towerline.cli import app


def towerline(root, *words):
    words = [*map(str, words), "--model", str(root)]
    return CliRunner().invoke(app, words, catch_exceptions=False)
