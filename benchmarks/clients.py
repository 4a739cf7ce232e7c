"""Each way to get an action, as a function from a numpy observation or batch to a numpy action."""

import ctypes
import multiprocessing
import shlex
import shutil
import socket
import subprocess
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache, partial
from pathlib import Path
from queue import SimpleQueue
from typing import NamedTuple

import grpc
import numpy as np
import tritonclient.grpc as triton
from tritonclient.grpc import service_pb2, service_pb2_grpc

import bdq
from bdq.protos import policy_pb2, policy_pb2_grpc
from bdq.serve.model import open_session

from .policies import WORK

ROOT = Path(__file__).parents[1]
MOST_ACTION_VALUES = 2**17
Act = Callable[[np.ndarray], np.ndarray]


class Way(NamedTuple):
    client: str  # a key of CLIENTS
    address: str
    model: str

    def open(self) -> AbstractContextManager[Act]:
        return contextmanager(CLIENTS[self.client])(self.address, self.model)


def bare_onnxruntime(file: str, _: str) -> Iterator[Act]:
    session = open_session(Path(file).read_bytes())
    yield lambda x: session.run(["action"], {"observation": np.atleast_2d(x)})[0]


def ours(address: str, model: str, lane: bool | None = None) -> Iterator[Act]:
    local = lane is None
    with bdq.load(address) if local else bdq.connect(address, 10, model=model, lane=lane) as policy:
        yield lambda x: policy.act(x) if x.ndim == 1 else policy.act_batch(x)


def tritonclient(address: str, model: str, stream: bool) -> Iterator[Act]:
    replies: SimpleQueue = SimpleQueue()
    tensors = {kind: triton.InferInput("observation", [1, 1], kind) for kind in ("FP32", "UINT8")}

    def act(x: np.ndarray) -> np.ndarray:
        rows = np.atleast_2d(x)
        kind = "UINT8" if rows.dtype == np.uint8 else "FP32"
        inputs = [tensors[kind].set_shape(rows.shape).set_data_from_numpy(rows)]
        if not stream:
            return client.infer(model, inputs).as_numpy("action")
        client.async_stream_infer(model, inputs)
        return replies.get().as_numpy("action")

    with triton.InferenceServerClient(address) as client:
        if stream:
            client.start_stream(lambda result, error: replies.put(result or error))
        yield act


def grpcio_stub(address: str, model: str, open_inference: bool) -> Iterator[Act]:
    """A stream of a generated stub."""
    requests: SimpleQueue = SimpleQueue()

    def act(x: np.ndarray) -> np.ndarray:
        rows = np.atleast_2d(x)
        requests.put(
            policy_pb2.ActRequest(model=model, batch=len(rows), raw_observation=rows.tobytes())
        )
        return np.frombuffer(next(replies).raw_action, "<f4")

    def infer(x: np.ndarray) -> np.ndarray:
        rows = np.atleast_2d(x)
        request = service_pb2.ModelInferRequest(model_name=model)
        request.inputs.add(name="observation", datatype="FP32", shape=rows.shape)
        request.raw_input_contents.append(rows.tobytes())
        requests.put(request)
        return np.frombuffer(next(replies).infer_response.raw_output_contents[0], "<f4")

    with grpc.insecure_channel(address) as channel:
        method = policy_pb2_grpc.PolicyStub(channel).ActStream
        if open_inference:
            method = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelStreamInfer
        replies = method(iter(requests.get, None))
        try:
            yield infer if open_inference else act
        finally:
            requests.put(None)


@cache
def cpp_library() -> ctypes.CDLL:
    """It needs the packages that examples/cpp/Makefile names."""
    folder = WORK / "cpp"
    if not (file := folder / "client.so").exists():
        folder.mkdir(parents=True, exist_ok=True)
        plugin = f"--plugin=protoc-gen-grpc={shutil.which('grpc_cpp_plugin')}"
        protoc = ["protoc", f"-I{ROOT}/protos", f"--cpp_out={folder}", f"--grpc_out={folder}"]
        subprocess.run([*protoc, plugin, "policy.proto", "open_inference.proto"], check=True)
        flags = subprocess.check_output(["pkg-config", "--cflags", "--libs", "grpc++", "protobuf"])
        sources = [ROOT / "benchmarks/peers/client.cc", *folder.glob("*.pb.cc")]
        options = ["-std=c++17", "-O2", "-shared", "-fPIC", f"-I{folder}", f"-I{ROOT}/examples/cpp"]
        command = ["c++", *options, "-o", file, *sources, *shlex.split(flags.decode())]
        subprocess.run(command, check=True)
    library, pointer = ctypes.CDLL(file.absolute()), ctypes.c_void_p
    library.open_policy.restype = library.open_inference.restype = pointer
    library.step.argtypes = pointer, ctypes.c_char_p, ctypes.c_int, ctypes.c_int, pointer
    library.close_client.argtypes = (pointer,)
    return library


def cpp(address: str, model: str, open_inference: bool) -> Iterator[Act]:
    library, actions = cpp_library(), np.empty(MOST_ACTION_VALUES, np.float32)
    connect = library.open_inference if open_inference else library.open_policy
    client, into = connect(address.encode(), model.encode()), actions.ctypes.data

    def act(x: np.ndarray) -> np.ndarray:
        count = library.step(client, x.tobytes(), x.size // x.shape[-1], x.shape[-1], into)
        assert count >= 0, f"no action came from {address}"
        return actions[:count]

    try:
        yield act
    finally:
        library.close_client(client)


def echo(family: str, _: str) -> Iterator[Act]:
    """The floor of a round trip: another process sends the observation straight back."""
    if family == "unix":
        near, far = socket.socketpair()
    else:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            near, far = socket.create_connection(listener.getsockname()), listener.accept()[0]
        for end in near, far:
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    process = multiprocessing.get_context("spawn").Process(target=_send_back, args=(far,))
    process.start()
    far.close()

    def act(x: np.ndarray) -> np.ndarray:
        near.sendall(x)
        return np.frombuffer(near.recv(x.nbytes, socket.MSG_WAITALL), x.dtype)

    with near:
        yield act
    process.join()


def _send_back(connection: socket.socket) -> None:
    while data := connection.recv(2**16):
        connection.sendall(data)


CLIENTS: dict[str, Callable[[str, str], Iterator[Act]]] = {
    "echo": echo,
    "onnxruntime": bare_onnxruntime,
    "local": ours,
    "lane": partial(ours, lane=True),
    "grpc": partial(ours, lane=False),
    "unary": partial(tritonclient, stream=False),
    "stream": partial(tritonclient, stream=True),
    "grpcio": partial(grpcio_stub, open_inference=False),
    "grpcio, open inference": partial(grpcio_stub, open_inference=True),
    "c++": partial(cpp, open_inference=False),
    "c++, open inference": partial(cpp, open_inference=True),
}
