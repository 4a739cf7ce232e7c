"""Giving a worker's random generators streams of their own.

Every worker starts with the same copy of any global generator, and would repeat the others' draws.
"""

import gc
import random
from functools import cache
from typing import Any

import numpy as np


def reseed_generators(seed: int) -> None:
    """Reseed every generator of numpy, torch and Python in this process."""
    import torch  # here, since a cluster's relay imports this module and needs no torch

    torch.default_generator.manual_seed(seed)
    generators = [*frozen_generators(), *_generators()]
    seeds = np.random.default_rng(seed).integers(2**63, size=len(generators)).tolist()
    for generator, own_seed in zip(generators, seeds, strict=True):
        if isinstance(generator, random.Random):
            generator.seed(own_seed)
        else:
            generator.state = type(generator)(own_seed).state


@cache
def frozen_generators() -> list[Any]:
    """Call before forking. Workers then share this process's memory, and need not search it."""
    generators = _generators()
    gc.freeze()
    return generators


def _generators() -> list[Any]:
    kinds = np.random.BitGenerator, random.Random
    return [item for item in gc.get_objects() if issubclass(type(item), kinds)]
