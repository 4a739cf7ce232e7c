"""The reachers of Tavakoli, Pardo and Kormushev (2018), and the MJCF that each one makes."""

from typing import NamedTuple

LINK = 0.1
FINGERTIP = 0.11  # from the last joint


class Arm(NamedTuple):
    steps: int
    limits: tuple[float, ...]  # radians either way, for each joint after the unlimited first
    ring: tuple[float, float]  # the target's least and greatest distance from the base


ARMS = {
    3: Arm(50, (0.9, 2.8), (0.08, 0.3)),
    4: Arm(60, (1.1, 1.7, 1.4), (0.04, 0.4)),
    5: Arm(70, (0.9, 1.0, 1.4, 1.4), (0.07, 0.5)),
    6: Arm(80, (0.8, 0.9, 1.0, 1.2, 1.4), (0.05, 0.6)),
}


def mjcf(arm: Arm) -> str:
    ranges = ["", *(f'range="{-limit} {limit}"' for limit in arm.limits)]
    chain = f'<site name="fingertip" pos="{FINGERTIP} 0 0" size="0.012" rgba="0 0.7 0.5 1"/>'
    for index in reversed(range(len(ranges))):
        chain = f"""
          <body pos="{LINK if index else 0} 0 0">
            <joint name="joint{index}" axis="0 0 1" armature="1" damping="1" {ranges[index]}/>
            <geom type="capsule" fromto="0 0 0 {LINK} 0 0" size="0.01" rgba="0.2 0.4 0.7 1"/>
            {chain}
          </body>"""
    motors = (
        f'<motor joint="joint{i}" gear="200" ctrlrange="-0.5 0.5"/>' for i in range(len(ranges))
    )
    return f"""
      <mujoco>
        <compiler angle="radian" autolimits="true"/>
        <option integrator="RK4" timestep="0.01"><flag contact="disable"/></option>
        <worldbody>
          <camera pos="0 0 {3 * arm.ring[1]}"/>
          <geom type="plane" pos="0 0 -0.02" size="1 1 0.1" rgba="1 1 1 1"/>
          <body mocap="true"><geom size="0.015" rgba="0.9 0.2 0.2 1"/></body>
          {chain}
        </worldbody>
        <actuator>{"".join(motors)}</actuator>
      </mujoco>"""
