"""Usage: learn_bdq.py ENV SECONDS SEED SETTINGS_JSON"""

import copy
import json
import sys
import tempfile

from scoring import Scorer

from bdq.train import train
from bdq.train.networks.policy import TorchActor

env, seconds, seed, settings = sys.argv[1], *map(json.loads, sys.argv[2:])
scorer, kept = Scorer(env, seconds), []


def keep(learner):
    """Policies are scored after the run, so that scoring stays off its clock."""
    counters = learner.counters
    if counters.seconds >= scorer.marks[len(kept)]:
        actor = TorchActor(copy.deepcopy(learner.policy), learner.spec)
        kept.append((counters.seconds, counters.step, actor.act_batch))


with tempfile.TemporaryDirectory() as folder:
    budget = {"seconds": seconds, "seed": seed, "threads": 1, "eval_episodes": 0}
    train(env, folder, progress=False, callback=keep, **budget, **settings)
for point in kept:
    scorer.add(*point)
scorer.report()
