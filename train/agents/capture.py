"""An update as one CUDA graph: on a GPU, launching its small kernels takes longer than they do."""

import gc
from collections.abc import Callable

import torch
from torch import Tensor

PLAIN_CALLS = 3  # torch's libraries set themselves up in these, which a graph must not record


class Captured:
    """Replays a function that never waits on the GPU, and whose inputs keep their shapes.

    What it returns is overwritten by the next call. It keeps no reference to the function, whose
    owner would then form a cycle with it and be freed only by the garbage collector.
    """

    def __init__(self, device: torch.device) -> None:
        self._device, self._calls = device, 0
        self._stream, self._graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()

    def __call__(
        self, function: Callable[..., tuple[Tensor, ...]], *arguments: Tensor | float
    ) -> tuple[Tensor, ...]:
        self._calls += 1
        if self._calls == 1:  # a graph reads fixed addresses, and would freeze a plain number
            self._inputs = [torch.as_tensor(x, device=self._device).clone() for x in arguments]
        for place, argument in zip(self._inputs, arguments, strict=True):
            place[...] = argument
        if self._calls <= PLAIN_CALLS:
            torch.cuda.synchronize()
            with torch.cuda.stream(self._stream):
                outputs = function(*self._inputs)
            torch.cuda.synchronize()
            return outputs
        if self._calls == PLAIN_CALLS + 1:
            gc.collect()  # freeing another graph in the middle of a capture is a CUDA error
            # This records, and does not run. A simulator's threads may use the GPU meanwhile.
            with torch.cuda.graph(self._graph, None, self._stream, "thread_local"):
                self._outputs = function(*self._inputs)
        self._graph.replay()
        return self._outputs
