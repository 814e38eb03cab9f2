"""Runs a `.tflite` network on LiteRT, computing only the outputs that are wanted."""

import os
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from queue import Empty, SimpleQueue
from typing import Any

import numpy as np

_REDIRECTING = threading.Lock()


class LiteNetwork:
    """Any number of threads may call it at once. Each call takes one core, and frees the GIL."""

    def __init__(self, content: bytes, outputs: Sequence[int]) -> None:
        self._content = _pruned(content, outputs)
        self._idle: SimpleQueue[Any] = SimpleQueue()
        with _without_greeting():
            self._idle.put(self._new_interpreter())

    def __call__(self, pixels: np.ndarray) -> list[np.ndarray]:
        try:
            interpreter = self._idle.get_nowait()
        except Empty:
            interpreter = self._new_interpreter()
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], pixels)
        interpreter.invoke()
        outputs = [interpreter.get_tensor(output["index"]) for output in interpreter.get_output_details()]
        self._idle.put(interpreter)
        return outputs

    def _new_interpreter(self) -> Any:
        from ai_edge_litert.interpreter import Interpreter

        interpreter = Interpreter(model_content=self._content, num_threads=1)
        interpreter.allocate_tensors()
        return interpreter


def _pruned(content: bytes, outputs: Sequence[int]) -> bytes:
    """The network without the operations that only its other outputs need."""
    from ai_edge_litert.tools.flatbuffer_utils import convert_bytearray_to_object, convert_object_to_bytearray

    model: Any = convert_bytearray_to_object(content)
    [graph] = model.subgraphs
    graph.outputs = [graph.outputs[place] for place in outputs]
    needed, kept = set(graph.outputs), []
    for operation in reversed(graph.operators):
        if needed.intersection(operation.outputs):
            needed.update(operation.inputs)
            kept.append(operation)
    graph.operators = kept[::-1]
    return bytes(convert_object_to_bytearray(model))


@contextmanager
def _without_greeting() -> Iterator[None]:
    """A process's first interpreter announces XNNPACK on stderr, whatever LiteRT's log level is."""
    with _REDIRECTING, tempfile.TemporaryFile() as caught, os.fdopen(os.dup(2), "wb") as stderr:
        sys.stderr.flush()
        os.dup2(caught.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(stderr.fileno(), 2)
            caught.seek(0)
            stderr.writelines(line for line in caught if b"XNNPACK delegate for CPU" not in line)
