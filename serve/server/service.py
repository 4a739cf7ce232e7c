"""The bdq.v1.Policy service: from request messages to arrays, and back."""

from functools import partial
from pathlib import Path

import grpc
import numpy as np

from bdq.actor import FLOAT32
from bdq.errors import ContractError, InputError
from bdq.protos.policy_pb2 import ActReply, ActRequest, Refusal, SpecRequest
from bdq.serve.wire import check_digest, check_limit
from bdq.spec import Spec

from .decoding import join_parts, match_names, parse, read_rows
from .description import describe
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
        engine = self._engine
        engine.budget.reserve(size)
        repository = engine.repository
        name, model = repository.find(request.model)
        if request.digest:
            check_digest(name, model.digest, request.digest)
        spec, layout, lineage = model.spec, model.spec.observation, repository.lineages[name]
        if (contract := request.contract) and not lineage.accepts(contract):
            raise ContractError(
                f"the observations or actions of {name!r} have changed since this client "
                f"connected: its contract is now {spec.contract}"
            )
        rows = request.batch or 1
        check_limit(rows, self._max_batch, "rows")
        raw = request.raw_observation
        if request.named_observation:
            observations = _read_named(request, lineage.named_spec, rows)
        else:
            shape = rows, *layout.row_shape
            observations = read_rows(
                "observation", request.observation, raw, layout.row_dtype, shape
            )
        masks = state = None
        if (given := bool(request.raw_mask or request.mask)) or spec.masked:
            spec.check_mask_given(given)
            masks = read_rows("mask", request.mask, request.raw_mask, BOOL, (rows, spec.mask_size))
        if spec.state or request.raw_state or request.state:
            state = _read_state(request, spec, rows)
        if engine.recorder:
            for field in ("continues", "reward", "terminated"):
                if len(getattr(request, field)) not in (0, rows):
                    raise InputError(f"`{field}` takes one value for each of {rows} rows")
        outputs, unfamiliar, names = await engine.infer(
            name, model, (observations, masks, state), via, request
        )
        reply = ActReply()  # to set its fields is quicker than to pass them
        reply.sequence, reply.digest = request.sequence, model.digest
        if raw:
            reply.raw_action = outputs[0].tobytes()
            if state is not None:
                reply.raw_next_state = outputs[-1].tobytes()
        else:
            reply.action.extend(outputs[0].ravel().tolist())
            if state is not None:
                reply.next_state.extend(outputs[-1].ravel().tolist())
        if unfamiliar:
            reply.unfamiliar.extend(unfamiliar)
            reply.unfamiliar_names.extend(names)
        return reply.SerializeToString()

    async def _get_spec(self, data: bytes) -> bytes:
        name, model = self._engine.repository.find(parse(SpecRequest, data).model)
        reply, settings = describe(model.spec), self._engine.settings
        reply.model, reply.digest = name, model.digest
        reply.max_batch, reply.max_message_bytes = settings.max_batch, settings.max_message_bytes
        reply.lane, reply.server_id = self._lane, self._server_id
        return reply.SerializeToString()


def _read_named(request: ActRequest, spec: Spec, rows: int) -> np.ndarray:
    if request.observation or request.raw_observation:
        raise InputError("the observation came both by name and as one row")
    given, dtype, parts = request.named_observation, spec.observation.row_dtype, []
    for place, field in match_names(spec, [part.name for part in given]):
        label = f"observation's {given[place].name!r}"
        parts.append(read_rows(label, given[place].values, b"", dtype, (rows, field.size)))
    return join_parts(spec, parts)


def _read_state(request: ActRequest, spec: Spec, rows: int) -> np.ndarray:
    typed, raw, shape = request.state, request.raw_state, (rows, spec.state_size)
    given = bool(raw or typed)
    if not given and request.episode_start:
        return np.zeros(shape, np.float32)
    spec.check_state_given(given)
    return read_rows("state", typed, raw, FLOAT32, shape)
