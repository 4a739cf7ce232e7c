from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable
from typing import ClassVar as _ClassVar, Optional as _Optional

DESCRIPTOR: _descriptor.FileDescriptor

class Step(_message.Message):
    __slots__ = ("client", "step", "rows", "digest", "episode_start", "continues", "reward", "terminated", "observation", "image", "mask", "state", "action")
    CLIENT_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    EPISODE_START_FIELD_NUMBER: _ClassVar[int]
    CONTINUES_FIELD_NUMBER: _ClassVar[int]
    REWARD_FIELD_NUMBER: _ClassVar[int]
    TERMINATED_FIELD_NUMBER: _ClassVar[int]
    OBSERVATION_FIELD_NUMBER: _ClassVar[int]
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    MASK_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    ACTION_FIELD_NUMBER: _ClassVar[int]
    client: str
    step: int
    rows: int
    digest: str
    episode_start: bool
    continues: _containers.RepeatedScalarFieldContainer[bool]
    reward: _containers.RepeatedScalarFieldContainer[float]
    terminated: _containers.RepeatedScalarFieldContainer[bool]
    observation: _containers.RepeatedScalarFieldContainer[float]
    image: bytes
    mask: _containers.RepeatedScalarFieldContainer[bool]
    state: _containers.RepeatedScalarFieldContainer[float]
    action: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, client: _Optional[str] = ..., step: _Optional[int] = ..., rows: _Optional[int] = ..., digest: _Optional[str] = ..., episode_start: _Optional[bool] = ..., continues: _Optional[_Iterable[bool]] = ..., reward: _Optional[_Iterable[float]] = ..., terminated: _Optional[_Iterable[bool]] = ..., observation: _Optional[_Iterable[float]] = ..., image: _Optional[bytes] = ..., mask: _Optional[_Iterable[bool]] = ..., state: _Optional[_Iterable[float]] = ..., action: _Optional[_Iterable[float]] = ...) -> None: ...

class StepColumns(_message.Message):
    __slots__ = ("client", "step", "rows", "digest", "episode_start", "continues", "reward", "terminated", "observation", "image", "mask", "state", "action")
    CLIENT_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    EPISODE_START_FIELD_NUMBER: _ClassVar[int]
    CONTINUES_FIELD_NUMBER: _ClassVar[int]
    REWARD_FIELD_NUMBER: _ClassVar[int]
    TERMINATED_FIELD_NUMBER: _ClassVar[int]
    OBSERVATION_FIELD_NUMBER: _ClassVar[int]
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    MASK_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    ACTION_FIELD_NUMBER: _ClassVar[int]
    client: _containers.RepeatedScalarFieldContainer[str]
    step: _containers.RepeatedScalarFieldContainer[int]
    rows: _containers.RepeatedScalarFieldContainer[int]
    digest: _containers.RepeatedScalarFieldContainer[str]
    episode_start: _containers.RepeatedScalarFieldContainer[bool]
    continues: _containers.RepeatedScalarFieldContainer[bytes]
    reward: _containers.RepeatedScalarFieldContainer[bytes]
    terminated: _containers.RepeatedScalarFieldContainer[bytes]
    observation: _containers.RepeatedScalarFieldContainer[bytes]
    image: _containers.RepeatedScalarFieldContainer[bytes]
    mask: _containers.RepeatedScalarFieldContainer[bytes]
    state: _containers.RepeatedScalarFieldContainer[bytes]
    action: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, client: _Optional[_Iterable[str]] = ..., step: _Optional[_Iterable[int]] = ..., rows: _Optional[_Iterable[int]] = ..., digest: _Optional[_Iterable[str]] = ..., episode_start: _Optional[_Iterable[bool]] = ..., continues: _Optional[_Iterable[bytes]] = ..., reward: _Optional[_Iterable[bytes]] = ..., terminated: _Optional[_Iterable[bytes]] = ..., observation: _Optional[_Iterable[bytes]] = ..., image: _Optional[_Iterable[bytes]] = ..., mask: _Optional[_Iterable[bytes]] = ..., state: _Optional[_Iterable[bytes]] = ..., action: _Optional[_Iterable[bytes]] = ...) -> None: ...
