from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ActRequest(_message.Message):
    __slots__ = ("sequence", "model", "observation", "raw_observation", "batch", "mask", "raw_mask", "contract", "digest", "identify", "named_observation", "state", "raw_state", "episode_start", "client", "continues", "reward", "terminated")
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    OBSERVATION_FIELD_NUMBER: _ClassVar[int]
    RAW_OBSERVATION_FIELD_NUMBER: _ClassVar[int]
    BATCH_FIELD_NUMBER: _ClassVar[int]
    MASK_FIELD_NUMBER: _ClassVar[int]
    RAW_MASK_FIELD_NUMBER: _ClassVar[int]
    CONTRACT_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    IDENTIFY_FIELD_NUMBER: _ClassVar[int]
    NAMED_OBSERVATION_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    RAW_STATE_FIELD_NUMBER: _ClassVar[int]
    EPISODE_START_FIELD_NUMBER: _ClassVar[int]
    CLIENT_FIELD_NUMBER: _ClassVar[int]
    CONTINUES_FIELD_NUMBER: _ClassVar[int]
    REWARD_FIELD_NUMBER: _ClassVar[int]
    TERMINATED_FIELD_NUMBER: _ClassVar[int]
    sequence: int
    model: str
    observation: _containers.RepeatedScalarFieldContainer[float]
    raw_observation: bytes
    batch: int
    mask: _containers.RepeatedScalarFieldContainer[bool]
    raw_mask: bytes
    contract: str
    digest: str
    identify: bool
    named_observation: _containers.RepeatedCompositeFieldContainer[NamedValues]
    state: _containers.RepeatedScalarFieldContainer[float]
    raw_state: bytes
    episode_start: bool
    client: str
    continues: _containers.RepeatedScalarFieldContainer[bool]
    reward: _containers.RepeatedScalarFieldContainer[float]
    terminated: _containers.RepeatedScalarFieldContainer[bool]
    def __init__(self, sequence: _Optional[int] = ..., model: _Optional[str] = ..., observation: _Optional[_Iterable[float]] = ..., raw_observation: _Optional[bytes] = ..., batch: _Optional[int] = ..., mask: _Optional[_Iterable[bool]] = ..., raw_mask: _Optional[bytes] = ..., contract: _Optional[str] = ..., digest: _Optional[str] = ..., identify: _Optional[bool] = ..., named_observation: _Optional[_Iterable[_Union[NamedValues, _Mapping]]] = ..., state: _Optional[_Iterable[float]] = ..., raw_state: _Optional[bytes] = ..., episode_start: _Optional[bool] = ..., client: _Optional[str] = ..., continues: _Optional[_Iterable[bool]] = ..., reward: _Optional[_Iterable[float]] = ..., terminated: _Optional[_Iterable[bool]] = ...) -> None: ...

class NamedValues(_message.Message):
    __slots__ = ("name", "values")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    name: str
    values: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, name: _Optional[str] = ..., values: _Optional[_Iterable[float]] = ...) -> None: ...

class ActReply(_message.Message):
    __slots__ = ("sequence", "action", "raw_action", "digest", "unfamiliar", "error", "server_id", "unfamiliar_names", "next_state", "raw_next_state")
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    ACTION_FIELD_NUMBER: _ClassVar[int]
    RAW_ACTION_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    UNFAMILIAR_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    SERVER_ID_FIELD_NUMBER: _ClassVar[int]
    UNFAMILIAR_NAMES_FIELD_NUMBER: _ClassVar[int]
    NEXT_STATE_FIELD_NUMBER: _ClassVar[int]
    RAW_NEXT_STATE_FIELD_NUMBER: _ClassVar[int]
    sequence: int
    action: _containers.RepeatedScalarFieldContainer[float]
    raw_action: bytes
    digest: str
    unfamiliar: _containers.RepeatedScalarFieldContainer[int]
    error: Refusal
    server_id: str
    unfamiliar_names: _containers.RepeatedScalarFieldContainer[str]
    next_state: _containers.RepeatedScalarFieldContainer[float]
    raw_next_state: bytes
    def __init__(self, sequence: _Optional[int] = ..., action: _Optional[_Iterable[float]] = ..., raw_action: _Optional[bytes] = ..., digest: _Optional[str] = ..., unfamiliar: _Optional[_Iterable[int]] = ..., error: _Optional[_Union[Refusal, _Mapping]] = ..., server_id: _Optional[str] = ..., unfamiliar_names: _Optional[_Iterable[str]] = ..., next_state: _Optional[_Iterable[float]] = ..., raw_next_state: _Optional[bytes] = ...) -> None: ...

class Refusal(_message.Message):
    __slots__ = ("code", "message")
    CODE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    code: int
    message: str
    def __init__(self, code: _Optional[int] = ..., message: _Optional[str] = ...) -> None: ...

class SpecRequest(_message.Message):
    __slots__ = ("model",)
    MODEL_FIELD_NUMBER: _ClassVar[int]
    model: str
    def __init__(self, model: _Optional[str] = ...) -> None: ...

class SpecReply(_message.Message):
    __slots__ = ("model", "digest", "contract", "observation_size", "branches", "mask_size", "control_period", "spec_json", "max_batch", "max_message_bytes", "lane", "server_id", "observation_fields", "observation_names", "state_size")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    CONTRACT_FIELD_NUMBER: _ClassVar[int]
    OBSERVATION_SIZE_FIELD_NUMBER: _ClassVar[int]
    BRANCHES_FIELD_NUMBER: _ClassVar[int]
    MASK_SIZE_FIELD_NUMBER: _ClassVar[int]
    CONTROL_PERIOD_FIELD_NUMBER: _ClassVar[int]
    SPEC_JSON_FIELD_NUMBER: _ClassVar[int]
    MAX_BATCH_FIELD_NUMBER: _ClassVar[int]
    MAX_MESSAGE_BYTES_FIELD_NUMBER: _ClassVar[int]
    LANE_FIELD_NUMBER: _ClassVar[int]
    SERVER_ID_FIELD_NUMBER: _ClassVar[int]
    OBSERVATION_FIELDS_FIELD_NUMBER: _ClassVar[int]
    OBSERVATION_NAMES_FIELD_NUMBER: _ClassVar[int]
    STATE_SIZE_FIELD_NUMBER: _ClassVar[int]
    model: str
    digest: str
    contract: str
    observation_size: int
    branches: _containers.RepeatedCompositeFieldContainer[Branch]
    mask_size: int
    control_period: float
    spec_json: str
    max_batch: int
    max_message_bytes: int
    lane: str
    server_id: str
    observation_fields: _containers.RepeatedCompositeFieldContainer[ObservationField]
    observation_names: _containers.RepeatedScalarFieldContainer[str]
    state_size: int
    def __init__(self, model: _Optional[str] = ..., digest: _Optional[str] = ..., contract: _Optional[str] = ..., observation_size: _Optional[int] = ..., branches: _Optional[_Iterable[_Union[Branch, _Mapping]]] = ..., mask_size: _Optional[int] = ..., control_period: _Optional[float] = ..., spec_json: _Optional[str] = ..., max_batch: _Optional[int] = ..., max_message_bytes: _Optional[int] = ..., lane: _Optional[str] = ..., server_id: _Optional[str] = ..., observation_fields: _Optional[_Iterable[_Union[ObservationField, _Mapping]]] = ..., observation_names: _Optional[_Iterable[str]] = ..., state_size: _Optional[int] = ...) -> None: ...

class ObservationField(_message.Message):
    __slots__ = ("name", "kind", "shape", "offset", "low", "high")
    class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        KIND_UNSPECIFIED: _ClassVar[ObservationField.Kind]
        BOX: _ClassVar[ObservationField.Kind]
        DISCRETE: _ClassVar[ObservationField.Kind]
        MULTI_DISCRETE: _ClassVar[ObservationField.Kind]
        MULTI_BINARY: _ClassVar[ObservationField.Kind]
    KIND_UNSPECIFIED: ObservationField.Kind
    BOX: ObservationField.Kind
    DISCRETE: ObservationField.Kind
    MULTI_DISCRETE: ObservationField.Kind
    MULTI_BINARY: ObservationField.Kind
    NAME_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    LOW_FIELD_NUMBER: _ClassVar[int]
    HIGH_FIELD_NUMBER: _ClassVar[int]
    name: str
    kind: ObservationField.Kind
    shape: _containers.RepeatedScalarFieldContainer[int]
    offset: int
    low: _containers.RepeatedScalarFieldContainer[float]
    high: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, name: _Optional[str] = ..., kind: _Optional[_Union[ObservationField.Kind, str]] = ..., shape: _Optional[_Iterable[int]] = ..., offset: _Optional[int] = ..., low: _Optional[_Iterable[float]] = ..., high: _Optional[_Iterable[float]] = ...) -> None: ...

class Branch(_message.Message):
    __slots__ = ("name", "low", "high", "bins", "max_change")
    NAME_FIELD_NUMBER: _ClassVar[int]
    LOW_FIELD_NUMBER: _ClassVar[int]
    HIGH_FIELD_NUMBER: _ClassVar[int]
    BINS_FIELD_NUMBER: _ClassVar[int]
    MAX_CHANGE_FIELD_NUMBER: _ClassVar[int]
    name: str
    low: float
    high: float
    bins: _containers.RepeatedScalarFieldContainer[float]
    max_change: float
    def __init__(self, name: _Optional[str] = ..., low: _Optional[float] = ..., high: _Optional[float] = ..., bins: _Optional[_Iterable[float]] = ..., max_change: _Optional[float] = ...) -> None: ...
