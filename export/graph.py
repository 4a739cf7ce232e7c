"""From a policy's `forward` to the bytes of a sealed ONNX file."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx
import torch

from bdq import __version__
from bdq.serve.model import DIGEST_KEY, DIGEST_LENGTH, SELF_TEST_KEY, SPEC_KEY, digest_of
from bdq.spec import Spec
from bdq.train.checkpoint.snapshot import Snapshot

# Old enough for onnxruntime 1.16 and for OpenCV.
IR_VERSION = 8
OPSET = 17
INPUTS = "observation", "mask", "state"


def build_graph(snapshot: Snapshot) -> onnx.ModelProto:
    spec = snapshot.spec
    rows = np.zeros(2, int)  # torch would fix an axis of length 1
    tensors = snapshot.policy.tensors(*snapshot.samples(rows))
    example = {name: x for name, x in zip(INPUTS, tensors, strict=True) if x is not None}
    outputs = ["action"] + ["indices"] * bool(spec.bins) + ["next_state"] * bool(spec.state)
    with _quiet(), torch.no_grad():
        program = torch.onnx.export(
            snapshot.policy,
            kwargs=example,
            input_names=list(example),
            output_names=outputs,
            dynamic_shapes={name: {0: torch.export.Dim.DYNAMIC} for name in example},
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    model.ir_version = IR_VERSION
    model.producer_name, model.producer_version = "bdq", __version__
    graph = model.graph
    del graph.value_info[:]
    for tensor in (*graph.input, *graph.output):
        tensor.type.tensor_type.shape.dim[0].dim_param = "batch"
    for part in (model, graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        part.ClearField("metadata_props")  # torch's stack traces, with this machine's paths
        part.ClearField("doc_string")
    onnx.checker.check_model(model, full_check=True)
    return model


def seal(model: onnx.ModelProto, spec: Spec, self_test: list[dict[str, Any]]) -> bytes:
    """Add the metadata. The digest comes last, so that it can be checked without parsing."""
    onnx.helper.set_model_props(
        model, {SPEC_KEY: json.dumps(spec.to_dict()), SELF_TEST_KEY: json.dumps(self_test)}
    )
    # To protobuf, two messages in a row are one message with the fields of both.
    tail = onnx.ModelProto(metadata_props=[{"key": DIGEST_KEY, "value": "0" * DIGEST_LENGTH}])
    data = model.SerializeToString() + tail.SerializeToString()
    return data[:-DIGEST_LENGTH] + digest_of(data).encode()


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter's notes on its own internals would only alarm our users."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
