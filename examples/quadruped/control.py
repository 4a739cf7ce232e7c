"""A 50 Hz controller: it needs only the bdq client and the robot.

Usage: control.py ADDRESS [SECONDS]
"""

import sys
import time

import gymnasium

import bdq

SENSORS = "gyro", "gravity", "angles", "speeds", "command"  # all that the real robot would have
RETURN_STEP = 0.02  # radians towards the standing pose, in a step that gets no action
MOST_MISSES = 50  # in a row; by then the robot is standing


def control(address, robot, seconds):
    """Drive the robot in real time. Returns how many steps got no action in time."""
    observation, _ = robot.reset(seed=0)
    target = observation["angles"].clip(robot.action_space.low, robot.action_space.high)

    def towards_standing(_observation):
        # In small steps, because `max_change` limits the policy's actions and not the fallback.
        return target - target.clip(-RETURN_STEP, RETURN_STEP)

    with bdq.connect(address, fallback=towards_standing) as policy:
        period = policy.spec.control_period
        policy.timeout = period / 2
        policy.reset(action=target)  # so that the first command is close to the measured pose
        missed_in_a_row, due = 0, time.monotonic()
        for step in range(round(seconds / period)):
            target = policy.act({key: observation[key] for key in SENSORS})
            missed_in_a_row = missed_in_a_row + 1 if policy.last.fallback else 0
            if missed_in_a_row > MOST_MISSES:
                raise SystemExit("the server is gone, and the robot is standing")
            observation, _, fallen, _, _ = robot.step(target)
            if fallen:
                raise SystemExit(f"the robot fell after {step * period:.1f} s")
            due += period
            time.sleep(max(0.0, due - time.monotonic()))
        return policy.misses


if __name__ == "__main__":
    seconds = float(sys.argv[2]) if sys.argv[2:] else 10
    with gymnasium.make("quadruped:Quadruped-v0", command=[0.6, 0, 0]) as robot:
        misses = control(sys.argv[1], robot, seconds)
        print(f"walked {robot.unwrapped.data.qpos[0]:.1f} m in {seconds:g} s, {misses} misses")
