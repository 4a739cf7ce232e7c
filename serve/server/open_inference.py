"""The Open Inference Protocol, with the extensions of Triton that tritonclient needs."""

import json
from collections.abc import Mapping
from importlib.resources import files
from typing import Any

import grpc
import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from bdq import __version__
from bdq.errors import InputError
from bdq.protos.policy_pb2 import ActRequest
from bdq.serve.model import Inputs, Model
from bdq.serve.wire import UnknownModelError, check_digest, check_limit

from .decoding import join_parts, match_names, parse, read_rows
from .engine import Engine
from .handlers import Handlers

SERVICE = "inference.GRPCInferenceService"
VERSION = "1"  # a model has one version; replies name its digest in their parameters
PLATFORM = "onnx_onnxv1"
VIA = "open_inference"
# For each input type of the protocol: its numpy type, and its field of typed contents.
INPUT_TYPES: dict[str, tuple[np.dtype, str]] = {
    "FP32": (np.dtype("<f4"), "fp32_contents"),
    "UINT8": (np.dtype("u1"), "uint_contents"),
    "BOOL": (np.dtype(bool), "bool_contents"),
}
OUTPUT_TYPES = {"action": "FP32", "indices": "INT64", "next_state": "FP32"}
# In place of `observation`, each of its parts can be a tensor whose name begins with this. Without
# it, a Dict key such as "state" would be taken for the input of that name.
PART_PREFIX = "observation/"
NO_CLIENT = ActRequest()  # this protocol's steps are recorded without a client or a reward
# Tensor parameters that change what a tensor means. To ignore one would give a wrong result.
UNSUPPORTED = {"classification": "class_count", "shared_memory_region": "shared memory"}

# The pool is private, because tritonclient adds its own package `inference` to the default one.
POOL = descriptor_pool.DescriptorPool()
POOL.Add(
    descriptor_pb2.FileDescriptorSet.FromString(
        files("bdq.protos").joinpath("open_inference.binpb").read_bytes()
    ).file[0]
)
MESSAGES: dict[str, Any] = {
    name: message_factory.GetMessageClass(descriptor)
    for name, descriptor in POOL.FindFileByName(
        "open_inference.proto"
    ).message_types_by_name.items()
}


def _encode(kind: str, /, **fields: Any) -> bytes:
    return MESSAGES[kind](**fields).SerializeToString()


class OpenInferenceService:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def methods(self, handlers: Handlers) -> grpc.GenericRpcHandler:
        unary = {
            "ServerLive": self._server_live,
            "ServerReady": self._server_ready,
            "ModelReady": self._model_ready,
            "ServerMetadata": self._server_metadata,
            "ModelMetadata": self._model_metadata,
            "ModelConfig": self._model_config,
        }
        methods = {name: handlers.unary(answer, VIA) for name, answer in unary.items()}
        methods["ModelInfer"] = handlers.unary_inference(self._infer_once, VIA)
        methods["ModelStreamInfer"] = handlers.streaming(self._step, VIA)
        return grpc.method_handlers_generic_handler(SERVICE, methods)

    async def _server_live(self, _: bytes) -> bytes:
        return _encode("Live", live=True)

    async def _server_ready(self, _: bytes) -> bytes:
        return _encode("Ready", ready=not self._engine.draining)

    async def _server_metadata(self, _: bytes) -> bytes:
        return _encode("ServerDescription", name="bdq", version=__version__)

    async def _model_ready(self, data: bytes) -> bytes:
        wanted = parse(MESSAGES["ModelId"], data)
        try:
            self._find(wanted.name, wanted.version)
        except UnknownModelError:
            return _encode("Ready", ready=False)
        return await self._server_ready(data)

    async def _model_metadata(self, data: bytes) -> bytes:
        wanted = parse(MESSAGES["ModelId"], data)
        name, model = self._find(wanted.name, wanted.version)
        return _encode(
            "ModelDescription",
            name=name,
            versions=[VERSION],
            platform=PLATFORM,
            inputs=[
                {"name": tensor, "datatype": datatype, "shape": (-1, *shape)}
                for tensor, (datatype, shape) in _inputs_of(model).items()
            ],
            outputs=[_output(tensor, -1, model) for tensor in model.outputs],
        )

    async def _model_config(self, data: bytes) -> bytes:
        wanted = parse(MESSAGES["ModelId"], data)
        name, model = self._find(wanted.name, wanted.version)
        outputs = {key: (OUTPUT_TYPES[key], (_width(key, model),)) for key in model.outputs}
        config = {
            "name": name,
            "platform": PLATFORM,
            "max_batch_size": self._engine.settings.max_batch,
            "input": _tensor_configs(_inputs_of(model)),
            "output": _tensor_configs(outputs),
        }
        return _encode("ConfigReply", config=config)

    async def _infer_once(self, data: bytes) -> bytes:
        reply = MESSAGES["InferReply"]()
        await self._infer(data, reply)
        return reply.SerializeToString()

    async def _step(self, data: bytes) -> bytes:
        reply = MESSAGES["StreamReply"]()
        # Triton marks the last response to each request, and here there is only one.
        reply.infer_response.parameters["triton_final_response"].bool_param = True
        try:
            await self._infer(data, reply.infer_response)
        except Exception as error:
            reply.error_message = self._engine.refusal(error, VIA)[1]
        return reply.SerializeToString()

    async def _infer(self, data: bytes, reply: Any) -> None:
        request = parse(MESSAGES["InferRequest"], data)
        reply.id = request.id
        self._engine.budget.reserve(len(data))
        for tensor in (*request.inputs, *request.outputs):
            for parameter, feature in UNSUPPORTED.items():
                if parameter in tensor.parameters:
                    raise InputError(
                        f"{tensor.name[:100]!r} uses {feature}, which this server does not support"
                    )
        name, model = self._find(request.model_name, request.model_version)
        if "digest" in request.parameters:
            check_digest(name, model.digest, request.parameters["digest"].string_param)
        wanted = [output.name for output in request.outputs] or model.outputs
        if len(set(wanted) & set(model.outputs)) != len(wanted):
            raise InputError(f"ask for each output once at most, from {model.outputs}")
        inputs = self._read_inputs(request, name, model)
        outputs, unfamiliar, names = await self._engine.infer(
            name, model, inputs, VIA, NO_CLIENT, indices=True
        )
        reply.model_name, reply.model_version = name, VERSION
        reply.parameters["digest"].string_param = model.digest
        reply.parameters["unfamiliar"].bool_param = bool(unfamiliar)
        if unfamiliar:
            reply.parameters["unfamiliar_names"].string_param = json.dumps(names)
        for output in wanted:
            reply.outputs.add(**_output(output, len(outputs[0]), model))
            reply.raw_output_contents.append(outputs[model.outputs.index(output)].tobytes())

    def _read_inputs(self, request: Any, name: str, model: Model) -> Inputs:
        expected = _inputs_of(model)
        names = [tensor.name for tensor in request.inputs]
        model.spec.check_mask_given("mask" in names)
        model.spec.check_state_given("state" in names)
        parts, given = [], [x for x in names if x.startswith(PART_PREFIX)]
        if given:
            spec = self._engine.repository.lineages[name].named_spec
            datatype, _ = expected.pop("observation")
            for place, leaf in match_names(spec, [x.removeprefix(PART_PREFIX) for x in given]):
                parts.append(given[place])
                expected[given[place]] = datatype, leaf.shape or (1,)
        ignored = set(given) - set(parts)  # privileged keys
        if sorted(x for x in names if x not in ignored) != sorted(expected):
            raise InputError(f"the inputs must be {list(expected)}, not {str(names)[:200]}")
        raws = request.raw_input_contents or [b""] * len(names)
        if len(raws) != len(names):
            raise InputError(f"{len(raws)} raw contents came for {len(names)} inputs")
        rows = request.inputs[0].shape[0] if request.inputs[0].shape else 0
        arrays = {}
        for tensor, raw in zip(request.inputs, raws, strict=True):
            if tensor.name in ignored:
                continue
            datatype, row_shape = expected[tensor.name]
            shape = (rows, *row_shape)
            if tensor.datatype != datatype or tuple(tensor.shape) != shape or rows < 1:
                raise InputError(
                    f"the {tensor.name} must be {datatype} of shape {['batch', *row_shape]}, "
                    f"not {tensor.datatype[:20]!r} of shape {tensor.shape[:8]}"
                )
            check_limit(rows, self._engine.settings.max_batch, "rows")
            dtype, field = INPUT_TYPES[datatype]
            typed = getattr(tensor.contents, field)
            arrays[tensor.name] = read_rows(tensor.name, typed, raw, dtype, shape)
        if parts:
            arrays["observation"] = join_parts(model.spec, [arrays[part] for part in parts])
        return arrays["observation"], arrays.get("mask"), arrays.get("state")

    def _find(self, name: str, version: str) -> tuple[str, Model]:
        if version not in ("", VERSION):
            raise UnknownModelError(f"a model has only version {VERSION}, not {version[:100]!r}")
        return self._engine.repository.find(name)


def _inputs_of(model: Model) -> dict[str, tuple[str, tuple[int, ...]]]:
    layout = model.spec.observation
    inputs = {"observation": ("UINT8" if layout.is_image else "FP32", layout.row_shape)}
    if model.spec.masked:
        inputs["mask"] = "BOOL", (model.spec.mask_size,)
    if model.spec.state:
        inputs["state"] = "FP32", (model.spec.state_size,)
    return inputs


def _tensor_configs(tensors: Mapping[str, tuple[str, tuple[int, ...]]]) -> list[dict[str, Any]]:
    return [
        {"name": name, "data_type": f"TYPE_{datatype}", "dims": shape}
        for name, (datatype, shape) in tensors.items()
    ]


def _output(name: str, rows: int, model: Model) -> dict[str, Any]:
    return {"name": name, "datatype": OUTPUT_TYPES[name], "shape": (rows, _width(name, model))}


def _width(output: str, model: Model) -> int:
    return model.spec.state_size if output == "next_state" else model.spec.action.size
