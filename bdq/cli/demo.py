import logging
import tempfile
from argparse import Namespace
from pathlib import Path

import numpy as np

import bdq
from bdq.actor import Actor
from bdq.serve.process import ServerProcess
from bdq.spec import Spec

from .arguments import Output, Parser, positive

log = logging.getLogger(__name__)
EPISODES = 5


class RandomActor(Actor):
    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self._rng = np.random.default_rng(0)

    def act_rows(self, observations: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
        shape = len(observations), self.spec.action.size
        return self._rng.uniform(*self.spec.action_bounds, shape).astype(np.float32)


def add_arguments(parser: Parser) -> None:
    parser.add_argument("--seconds", type=positive, default=90, help="of training [90]")
    parser.add_argument("--out", metavar="RUN", help="by default a new folder under runs/")


def run(arguments: Namespace, output: Output) -> None:
    from bdq.export import export
    from bdq.train import train
    from bdq.train.config import Config
    from bdq.train.evaluate import evaluate_on

    config = Config.parse({"env": "Hopper-v5"})
    if not arguments.out:
        Path("runs").mkdir(exist_ok=True)
    out = Path(arguments.out or tempfile.mkdtemp(prefix="demo-", dir="runs"))
    log.info("1/4 training %s for %d s", config.env, arguments.seconds)
    trained = train(config.env, out, seconds=arguments.seconds)
    log.info("2/4 exporting")
    policy_file = export(trained, out / "policy.onnx")
    log.info("3/4 starting a server")
    with ServerProcess(policy_file) as server, bdq.connect(server.address) as policy:
        log.info("4/4 driving the simulator through it")
        served = evaluate_on(policy, config, EPISODES, seed=0)
    random = evaluate_on(RandomActor(policy.spec), config, EPISODES, seed=0)
    median, slow = np.percentile(served.act_seconds, [50, 99]) * 1e6
    output(f"return over gRPC  {served.mean_return:7.0f}  (mean of {EPISODES} episodes)")
    output(f"random policy     {random.mean_return:7.0f}")
    output(f"round trip        {median:7.0f} us median, {slow:.0f} us at p99")
    output(f"the policy is in {policy_file}")
