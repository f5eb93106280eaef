"""A virtual environment per peer, built from PyPI on first use and kept outside the checkout."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

CACHE = Path(os.environ.get("TOWERLINE_BENCHMARK_CACHE", "~/.cache/towerline-benchmarks"))


@dataclass(frozen=True)
class Environment:
    name: str
    requirements: tuple[str, ...]
    python_version: str = "3.14"

    def python(self) -> Path:
        """The environment's interpreter, with every requirement installed."""
        folder = CACHE.expanduser() / self.name
        python, stamp = folder / "bin" / "python", folder / "requirements.txt"
        wanted = "\n".join(self.requirements)
        if not stamp.exists() or stamp.read_text() != wanted:
            subprocess.run([_interpreter(self.python_version), "-m", "venv", folder], check=True)
            install = [str(python), "-m", "pip", "install", "--quiet", *self.requirements]
            subprocess.run(install, check=True)
            stamp.write_text(wanted)
        return python


def _interpreter(version: str) -> str:
    if sys.version.startswith(f"{version}."):
        return sys.executable
    if shutil.which("pyenv"):
        prefix = subprocess.run(["pyenv", "prefix", version], capture_output=True, text=True)
        if prefix.returncode == 0:
            return f"{prefix.stdout.strip()}/bin/python"
    return shutil.which(f"python{version}") or sys.exit(f"this peer needs Python {version}")


RECTOOLS = Environment(
    "rectools", ("torch==2.13.0", "rectools[torch,catboost]==0.19.0"), python_version="3.13"
)
IMPLICIT = Environment("implicit", ("implicit==0.7.3", "pandas"))
SCANN = Environment("scann", ("scann==1.4.2",), python_version="3.13")
TFRS = Environment(
    "tfrs", ("tensorflow==2.22.1", "tf-keras==2.22.0", "tensorflow-recommenders==0.7.7", "pandas")
)
REXIFY = Environment(
    "rexify",
    (
        "rexify==0.1.21",
        "numpy<1.24",
        "tensorflow-recommenders==0.7.2",
        "scikit-learn<1.3",
        "protobuf<3.20",
    ),
    python_version="3.10",
)
