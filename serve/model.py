"""An exported policy: verified, self-tested and run in this process."""

import hashlib
import json
import os
from functools import cached_property
from pathlib import Path
from time import thread_time

import numpy as np
import onnxruntime

from bdq.actor import Actor, StepInfo, any_true, refuse_nan
from bdq.errors import ModelError
from bdq.spec import Spec

SPEC_KEY = "bdq.spec"
SELF_TEST_KEY = "bdq.self_test"
DIGEST_KEY = "bdq.digest"
DIGEST_LENGTH = 64  # the file ends with the hex SHA-256 of all that comes before it
MAX_FILE_BYTES = 2**31  # protobuf's own limit
ACTION_TOLERANCE = 1e-4  # of a branch's range; rounding differs between processors
# A batch runs in chunks of this many bytes of observations and this many rows at most, because
# its activations take many times its own memory, and onnxruntime keeps the most that it has used.
CHUNK_BYTES, CHUNK_ROWS = 2**19, 1024
TIMED_ROWS = 64
# A value is unfamiliar if it lies outside its range in training by this share of that range.
FAMILIAR_MARGIN = 0.25
Inputs = tuple[np.ndarray, np.ndarray | None, np.ndarray | None]  # observations, masks and state
# The graph's outputs, the unfamiliar rows, and the names of their unfamiliar values.
Inference = tuple[list[np.ndarray], list[int], list[str]]


def load(path: str | os.PathLike[str]) -> Model:
    """Load an exported policy. A damaged file, or one that fails its self-test, is refused."""
    try:
        if Path(path).stat().st_size > MAX_FILE_BYTES:
            raise ModelError("it is larger than an ONNX file can be")
        return Model(Path(path).read_bytes())
    except IsADirectoryError:
        raise ModelError(f"{path} is a folder: `bdq export` makes a run's ONNX file") from None
    except OSError as error:
        raise ModelError(f"cannot load {path}: {error.strerror}") from None
    except ModelError as error:
        raise ModelError(f"cannot load {path}: {error}") from None


def digest_of(data: bytes) -> str:
    return hashlib.sha256(memoryview(data)[:-DIGEST_LENGTH]).hexdigest()


def open_session(data: bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # its thread pool spins, and ignores a container's quota
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # External tensors must not be found, because the digest does not cover them.
    options.add_session_config_entry(
        "session.model_external_initializers_file_folder_path", os.devnull
    )
    options.log_severity_level = 4  # its errors reach us as exceptions
    onnxruntime.disable_telemetry_events()  # in case it was imported before this package
    try:
        return onnxruntime.InferenceSession(data, options, ["CPUExecutionProvider"])
    except Exception as error:  # onnxruntime's errors have no base class of their own
        raise ModelError(f"onnxruntime refuses it, or it has external tensors: {error}") from None


class Model(Actor):
    """The policy in the bytes of one ONNX file. `infer` may be called from many threads."""

    digest: str

    def __init__(self, data: bytes) -> None:
        self.digest = digest_of(data)
        if data[-DIGEST_LENGTH:] != self.digest.encode():
            raise ModelError(
                "its digest does not match: it is damaged, was edited, or is not from `bdq export`"
            )
        self._session = open_session(data)
        metadata = self._session.get_modelmeta().custom_metadata_map
        self.spec = Spec.from_dict(json.loads(metadata[SPEC_KEY]))
        self.outputs = [output.name for output in self._session.get_outputs()]
        self._step_outputs = [name for name in self.outputs if name != "indices"]
        self._familiar = _familiar_range(self.spec)
        self._labels = list(map(self.spec.observation_label, range(len(self.spec.seen_low))))
        layout = self.spec.observation
        row_bytes = layout.size * layout.row_dtype.itemsize
        self._chunk_rows = max(1, min(CHUNK_BYTES // row_bytes, CHUNK_ROWS))
        self._self_test(json.loads(metadata[SELF_TEST_KEY]))

    @cached_property
    def seconds_per_row(self) -> float:
        """The CPU time of one row of a batch on this machine, measured on first use."""
        layout, rows = self.spec.observation, min(self._chunk_rows, TIMED_ROWS)
        observations = np.zeros((rows, *layout.row_shape), layout.row_dtype)
        masks = np.ones((rows, self.spec.mask_size), bool) if self.spec.masked else None
        state = np.zeros((rows, self.spec.state_size), np.float32) if self.spec.state else None
        seconds = []
        for _ in range(3):  # the first run also allocates
            start = thread_time()
            self._run(self.outputs, observations, masks, state)
            seconds.append(thread_time() - start)
        return min(seconds) / rows

    def infer(
        self,
        observations: np.ndarray,
        masks: np.ndarray | None,
        state: np.ndarray | None = None,
        indices: bool = False,
        slice_rows: int = 0,
    ) -> Inference:
        """Run the graph. `action` is its first output, and any `next_state` its last.

        With `slice_rows`, it offers its core to other threads after each so many rows.
        """
        names = self.outputs if indices else self._step_outputs
        outputs = self._run(names, observations, masks, state, slice_rows)
        refuse_nan(self.spec, outputs[0], observations, masks, state)
        if self._familiar is not None:
            low, high = self._familiar
            below, above = observations < low, observations > high
            if any_true(below) or any_true(above):
                outside = below | above
                rows, columns = (np.flatnonzero(outside.any(axis)).tolist() for axis in (1, 0))
                return outputs, rows, [self._labels[column] for column in columns]
        return outputs, [], []

    def act_rows(self, observations: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
        state = self.state_for(len(observations))
        outputs, unfamiliar, names = self.infer(observations, masks, state)
        if state is not None:
            self.advance(state, outputs[-1])
        self.last = StepInfo(self.digest, unfamiliar, False, names)
        return outputs[0]

    def _run(
        self,
        names: list[str],
        observations: np.ndarray,
        masks: np.ndarray | None,
        state: np.ndarray | None,
        slice_rows: int = 0,
    ) -> list[np.ndarray]:
        inputs = {"observation": observations}
        if masks is not None:
            inputs["mask"] = masks
        if state is not None:
            inputs["state"] = state
        rows = min(slice_rows, self._chunk_rows) if slice_rows else self._chunk_rows
        if len(observations) <= rows:
            return self._session.run(names, inputs)
        chunks = []
        for start in range(0, len(observations), rows):
            chunk = {name: x[start : start + rows] for name, x in inputs.items()}
            chunks.append(self._session.run(names, chunk))
            if slice_rows:
                os.sched_yield()
        return [np.concatenate(output) for output in zip(*chunks, strict=True)]

    def _self_test(self, cases: list[dict]) -> None:
        """Check that this machine gives the exporter's actions. It also warms the session."""
        layout = self.spec.observation
        low, high = self.spec.action_bounds
        for case in cases:
            row = np.array(case["observation"], layout.row_dtype).reshape(1, *layout.row_shape)
            masks = np.array([case["mask"]], bool) if self.spec.masked else None
            state = np.array([case["state"]], np.float32) if self.spec.state else None
            action = self.infer(row, masks, state)[0][0][0]
            expected = np.array(case["action"], float)  # null becomes NaN, and skips a near-tie
            if (np.abs(action - expected) > ACTION_TOLERANCE * (high - low)).any():
                raise ModelError("its self-test fails: this machine gives other actions")


def _familiar_range(spec: Spec) -> tuple[np.ndarray, np.ndarray] | None:
    """The range of each value in training, widened on both sides by a margin."""
    if not spec.seen_low:
        return None
    low, high = np.array([spec.seen_low]), np.array([spec.seen_high])
    rounding = 1e-6 * np.abs(high)  # which must not make a constant unfamiliar
    margin = FAMILIAR_MARGIN * (high - low) + rounding
    most = np.finfo(np.float32).max
    bounds = np.clip([low - margin, high + margin], -most, most).astype(np.float32)
    return bounds[0], bounds[1]
