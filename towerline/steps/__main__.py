"""Run one step outside any pipeline: `python -m towerline.steps train --plan plan.json ...`."""

import argparse
import importlib
import inspect
from typing import get_args

from towerline.steps import TITLES


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m towerline.steps", description=__doc__)
    commands = parser.add_subparsers(required=True)
    for name in TITLES:
        function = getattr(importlib.import_module(f"towerline.steps.{name}"), name)
        command = commands.add_parser(name, help=function.__doc__.splitlines()[0])
        command.set_defaults(function=function)
        for parameter in inspect.signature(function).parameters.values():
            command.add_argument(
                f"--{parameter.name.replace('_', '-')}",
                type=next(iter(get_args(parameter.annotation)), parameter.annotation),
                default=parameter.default,
                required=parameter.default is parameter.empty,
            )
    arguments = vars(parser.parse_args())
    arguments.pop("function")(**arguments)


if __name__ == "__main__":
    main()
