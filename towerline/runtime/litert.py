"""Calls a converted TensorFlow function."""

from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

import numpy as np

from towerline.native import quiet_stderr

Inputs = Mapping[str, np.ndarray]


class LiteFunction:
    """Thread-safe. Interpreters are pooled by input shape, since resizing one is slow."""

    def __init__(self, flatbuffer: bytes) -> None:
        self.flatbuffer = flatbuffer
        self._idle: dict[tuple, list[_Interpreter]] = {}

    def __call__(self, inputs: Inputs) -> np.ndarray:
        idle = self._idle.setdefault(tuple(array.shape for array in inputs.values()), [])
        try:
            interpreter = idle.pop()
        except IndexError:
            interpreter = _Interpreter(self.flatbuffer, inputs)
        result = interpreter.run(inputs)
        idle.append(interpreter)
        return result


class _Interpreter:
    _is_first = True

    def __init__(self, flatbuffer: bytes, example: Inputs) -> None:
        from ai_edge_litert.interpreter import Interpreter

        self._lite: Any = Interpreter(model_content=flatbuffer, num_threads=1)
        self._inputs = {each["name"]: each["index"] for each in self._lite.get_input_details()}
        self._output = self._lite.get_output_details()[0]["index"]
        for name, index in self._inputs.items():
            self._lite.resize_tensor_input(index, example[name].shape)
        # A process's first interpreter prints a banner.
        with quiet_stderr() if _Interpreter._is_first else nullcontext():
            self._lite.allocate_tensors()
        _Interpreter._is_first = False

    def run(self, inputs: Inputs) -> np.ndarray:
        for name, index in self._inputs.items():
            self._lite.set_tensor(index, inputs[name])
        self._lite.invoke()
        return self._lite.get_tensor(self._output)
