"""From a plant's CSV to a served policy, and from its recording to the next one, with no stop.

python retrain.py FOLDER [UPDATES] [BATCHES]
"""

import signal
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from time import sleep

import numpy as np
from plant import STEPS, FourTanks, write_log

import bdq
from bdq.export import export
from bdq.serve.process import ServerProcess
from bdq.train import train


def run_batches(policy, count):
    """The mean level error in cm. Each step tells the server the last one's reward."""
    plant, errors = FourTanks(), []
    for batch in range(count):
        (observation, _), reward = plant.reset(seed=1_000 + batch), None
        policy.reset()
        for _ in range(STEPS):
            observation, reward, *_ = plant.step(policy.act(observation, reward=reward))
            errors.append(-reward)
    return np.mean(errors)


def main(folder, updates=3_000, batches=50, **settings):
    log, file, recording = folder / "log.csv", folder / "policy.onnx", folder / "recording"
    folder.mkdir(parents=True)
    write_log(log, batches)
    first = train(
        out=folder / "from-table",
        dataset=log,
        observations=FourTanks.observation_names,
        actions=FourTanks.joint_names,
        reward="score",
        time="stamp",
        episode="batch",
        action_bounds=(0, 10),
        steps=updates,
        **settings,
    )
    export(first, file)

    def retrain():
        second = train(
            out=folder / "from-recording", dataset=recording, init=first, steps=updates, **settings
        )
        export(second, file)
        server.process.send_signal(signal.SIGHUP)

    with (
        ServerProcess(file, "--record", recording) as server,
        bdq.connect(server.address, timeout=FourTanks.dt) as policy,
        ThreadPoolExecutor() as background,
    ):
        live = policy.digest
        print(f"from the table:     {run_batches(policy, batches):.4f} cm, digest {live}")
        sleep(1)  # the server writes its recording at least this often
        retraining = background.submit(retrain)
        while policy.digest == live:  # the plant never waits for the new policy
            run_batches(policy, 1)
            if wait([retraining], timeout=0.5).done:
                retraining.result()
        print(f"from the recording: {run_batches(policy, batches):.4f} cm, digest {policy.digest}")
        print(f"missed steps: {policy.misses}")
        return policy.misses


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
