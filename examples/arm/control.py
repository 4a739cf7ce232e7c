"""The controller: it needs only the bdq client and the robot."""

import sys

import gymnasium

import bdq

EPISODES = 50

with gymnasium.make("arm:Arm-v0") as env, bdq.connect(sys.argv[1], timeout=0.5) as policy:
    lifted = 0
    for seed in range(EPISODES):
        observation, _ = env.reset(seed=seed)
        done = out_of_time = False
        while not (done or out_of_time):
            observation, _, done, out_of_time, _ = env.step(policy.act(observation))
        lifted += done
    print(f"lifted the block in {lifted} of {EPISODES} episodes")
