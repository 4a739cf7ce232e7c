"""Fitting a run to the machine: its cores, its device and its fastest precision."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch
from threadpoolctl import threadpool_limits

from bdq import cpus
from bdq.errors import ConfigError

from .config import Config

MOST_THREADS = 8  # by default; small networks gain nothing from more
WEIGHTS_WORTH_THREADS = 500_000


def usable_cores(config: Config) -> int:
    return config.threads or min(cpus.usable_cores(), MOST_THREADS)


def is_large(network: torch.nn.Module) -> bool:
    return sum(weight.numel() for weight in network.parameters()) > WEIGHTS_WORTH_THREADS


def learner_threads(
    config: Config, network: torch.nn.Module, workers: int = 0
) -> AbstractContextManager[None]:
    """Give a large network the cores that the simulating workers leave."""
    return torch_set_up(max(usable_cores(config) - workers, 1) if is_large(network) else 1)


def learning_device(config: Config, images: bool) -> torch.device:
    if config.device == "cuda" and not torch.cuda.is_available():
        raise ConfigError("device is cuda, and torch finds no CUDA GPU here")
    wanted = config.device == "cuda" or (config.device == "auto" and images)
    return torch.device("cuda" if wanted and torch.cuda.is_available() else "cpu")


def learning_dtype(config: Config, device: torch.device) -> torch.dtype:
    """bfloat16 where the processor multiplies it natively; emulating it is slower than float32."""
    has = torch.cpu.get_capabilities()
    native = device.type == "cpu" and (has.get("avx512_bf16") or has.get("amx_bf16"))
    return torch.bfloat16 if native and config.precision == "auto" else torch.float32


def float32_convolutions(device: torch.device) -> AbstractContextManager[None]:
    """cuDNN's default is TF32, in which a policy would act unlike its exported file."""
    if device.type != "cuda":
        return nullcontext()
    return torch.backends.cudnn.flags(enabled=True, allow_tf32=False)


@contextmanager
def torch_set_up(threads: int) -> Iterator[None]:
    """Set the process-wide switches, and put them back afterwards."""
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)  # Adam's decaying moments would slow it several times over
    try:
        with threadpool_limits(1, "blas"):  # numpy's idle threads would spin on other cores
            yield
    finally:
        torch.set_num_threads(before)
        torch.set_flush_denormal(False)
