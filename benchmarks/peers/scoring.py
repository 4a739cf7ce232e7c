"""How every learner is scored, ours and the peers'. It needs only numpy and Gymnasium."""

import json

import gymnasium
import numpy as np

MARKS = 10, 20, 30, 45, 60, 80, 100, 150, 200, 300, 450, 600, 900  # seconds
CHOOSING_SEEDS = range(5_000, 5_005)  # to choose the best checkpoint
SCORING_SEEDS = range(9_000, 9_010)  # used by nothing else


class Scorer:
    """At each mark, the held-out return of the best checkpoint so far."""

    def __init__(self, env, seconds):
        self.marks = [mark for mark in MARKS if mark < seconds] + [seconds]
        self.envs = [gymnasium.make(env) for _ in SCORING_SEEDS]
        self.best, self.held_out, self.curve = -np.inf, {}, []

    def add(self, seconds, step, act):
        """`act` maps a list of raw observations to greedy actions."""
        if (chosen := self.play(act, CHOOSING_SEEDS)["return"]) >= self.best:
            self.best, self.held_out = chosen, self.play(act, SCORING_SEEDS)
        self.curve.append({"seconds": round(seconds, 1), "step": int(step), **self.held_out})

    def play(self, act, seeds):
        envs = self.envs[: len(seeds)]
        states = [env.reset(seed=seed)[0] for env, seed in zip(envs, seeds, strict=True)]
        running, total, jumps, previous = list(range(len(envs))), 0.0, [], None
        width = envs[0].action_space.high - envs[0].action_space.low
        while running:
            actions = act(states)
            if previous is not None:
                jumps += list((np.abs(actions - previous) / width).mean(1)[running])
            previous = actions
            for index in list(running):
                states[index], reward, terminated, truncated, _ = envs[index].step(actions[index])
                total += reward
                if terminated or truncated:
                    running.remove(index)
        return {
            "return": round(float(total) / len(envs), 1),
            "jump": round(float(np.mean(jumps)), 3),
        }

    def report(self):
        print(json.dumps(self.curve))
