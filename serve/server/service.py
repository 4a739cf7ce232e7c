"""The bdq.v1.Policy service: from request messages to arrays, and back."""

import json
from functools import partial
from pathlib import Path

import grpc
import numpy as np

from bdq.errors import ContractError
from bdq.protos.policy_pb2 import ActReply, ActRequest, Branch, Refusal, SpecReply, SpecRequest
from bdq.serve.wire import check_limit

from .decoding import parse, read_rows
from .engine import Engine
from .handlers import Handlers
from .listeners import Listeners

SERVICE = "bdq.v1.Policy"
BOOL = np.dtype(bool)


class PolicyService:
    def __init__(self, engine: Engine, listeners: Listeners) -> None:
        self._engine = engine
        self._lane = Path(listeners.lane.getsockname()).name if listeners.lane else ""
        self._max_batch = engine.settings.max_batch
        self._server_id = listeners.server_id

    def methods(self, handlers: Handlers) -> grpc.GenericRpcHandler:
        return grpc.method_handlers_generic_handler(
            SERVICE,
            {
                "Act": handlers.unary_inference(self._act_once, "unary"),
                "ActStream": handlers.streaming(partial(self.step, "stream"), "stream"),
                "GetSpec": handlers.unary(self._get_spec, "unary"),
            },
        )

    async def step(self, via: str, data: bytes) -> bytes:
        """Answer one request of a stream or of the lane."""
        sequence = 0
        try:
            request = parse(ActRequest, data)
            sequence = request.sequence
            return await self._act(request, len(data), via)
        except Exception as error:
            return self.refuse(error, via, sequence)

    def refuse(self, error: Exception, via: str, sequence: int = 0) -> bytes:
        code, message = self._engine.refusal(error, via)
        refusal = Refusal(code=code.value[0], message=message)
        # A full server refuses `identify` too, and the client must know whose refusal that is.
        reply = ActReply(sequence=sequence, error=refusal, server_id=self._server_id)
        return reply.SerializeToString()

    async def _act_once(self, data: bytes) -> bytes:
        return await self._act(parse(ActRequest, data), len(data), "unary")

    async def _act(self, request: ActRequest, size: int, via: str) -> bytes:
        if request.identify:
            reply = ActReply(sequence=request.sequence, server_id=self._server_id)
            return reply.SerializeToString()
        self._engine.budget.reserve(size)
        name, model = self._engine.repository.find(request.model)
        spec, layout = model.spec, model.spec.observation
        if request.contract and not spec.accepts(request.contract):
            raise ContractError(
                f"the observations or actions of {name!r} have changed since this client "
                f"connected: its contract is now {spec.contract}"
            )
        rows = request.batch or 1
        check_limit(rows, self._max_batch, "rows")
        raw = request.raw_observation
        observations = read_rows(
            "observation", request.observation, raw, layout.row_dtype, (rows, *layout.row_shape)
        )
        masks = None
        spec.check_mask_given(bool(request.raw_mask or request.mask))
        if spec.masked:
            masks = read_rows("mask", request.mask, request.raw_mask, BOOL, (rows, spec.mask_size))
        outputs, unfamiliar = await self._engine.infer(name, model, observations, masks, via)
        reply = ActReply()  # to set its fields is quicker than to pass them
        reply.sequence, reply.digest = request.sequence, model.digest
        if raw:
            reply.raw_action = outputs[0].tobytes()
        else:
            reply.action.extend(outputs[0].ravel().tolist())
        if unfamiliar:
            reply.unfamiliar.extend(unfamiliar)
        return reply.SerializeToString()

    async def _get_spec(self, data: bytes) -> bytes:
        name, model = self._engine.repository.find(parse(SpecRequest, data).model)
        spec, settings = model.spec, self._engine.settings
        low, high = spec.action_bounds
        branches = [
            Branch(name=label, low=low[i], high=high[i], bins=spec.bins[i] if spec.bins else ())
            for i, label in enumerate(spec.branch_names)
        ]
        return SpecReply(
            model=name,
            digest=model.digest,
            contract=spec.contract,
            observation_size=spec.observation.size,
            branches=branches,
            mask_size=spec.mask_size,
            control_period=spec.control_period,
            spec_json=json.dumps(spec.to_dict()),
            max_batch=settings.max_batch,
            max_message_bytes=settings.max_message_bytes,
            lane=self._lane,
            server_id=self._server_id,
        ).SerializeToString()
