"""A control loop in real time, with a deadline on every step and a fallback for a miss.

bdq serve policy.onnx --listen unix:/tmp/policy.sock
python examples/controller.py unix:/tmp/policy.sock --env Hopper-v5
"""

import argparse
import time

import gymnasium
import numpy as np

import bdq

MAX_MISSES_IN_A_ROW = 50


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("address")
    parser.add_argument("--env", default="Hopper-v5", help="one with a Box of torques")
    parser.add_argument("--episodes", type=int, default=3)
    arguments = parser.parse_args()

    env = gymnasium.make(arguments.env)
    no_torque = np.zeros(env.action_space.shape)  # choose what is safe for your robot
    with bdq.connect(arguments.address, fallback=no_torque) as policy:
        period = policy.spec.control_period or 0.02
        policy.timeout = period / 2
        for episode in range(arguments.episodes):
            observation, _ = env.reset(seed=episode)
            policy.reset()  # on a robot with position targets: policy.reset(action=measured_pose)
            total, missed_in_a_row, reward, done = 0.0, 0, None, False
            unfamiliar = set()
            due = time.monotonic()
            while not done:
                action = policy.act(observation, reward=reward)  # for a server that records
                unfamiliar.update(policy.last.unfamiliar_names)
                missed_in_a_row = missed_in_a_row + 1 if policy.last.fallback else 0
                if missed_in_a_row > MAX_MISSES_IN_A_ROW:
                    raise SystemExit("the server is gone: stopping the robot")
                observation, reward, terminated, truncated, _ = env.step(action)
                total, done = total + float(reward), terminated or truncated
                due += period
                time.sleep(max(0.0, due - time.monotonic()))
            policy.act(observation, reward=reward, terminated=terminated)  # only to record the end
            print(f"return {total:.0f}, {policy.misses} missed so far")
            if unfamiliar:
                print("  unfamiliar readings:", ", ".join(sorted(unfamiliar)))


if __name__ == "__main__":
    main()
