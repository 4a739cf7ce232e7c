<!-- A 12 kg quadruped with three position servos in each leg. All angles are 0 when it stands. -->
<mujoco model="quadruped">
  <compiler angle="radian" autolimits="true"/>
  <!-- Two physics steps to a command, and only the feet collide: simulation is most of training. -->
  <option timestep="0.01" integrator="implicitfast" tolerance="1e-4"/>
  <visual>
    <headlight ambient="0.5 0.5 0.5" specular="0 0 0"/>
    <quality shadowsize="1024"/>
  </visual>
  <asset>
    <texture name="tiles" type="2d" builtin="checker" width="64" height="64"
             rgb1="0.8 0.8 0.8" rgb2="0.7 0.7 0.7"/>
    <texture type="skybox" builtin="flat" width="8" height="8" rgb1="1 1 1" rgb2="1 1 1"/>
    <material name="floor" texture="tiles" texuniform="true" texrepeat="2 2"/>
  </asset>
  <default>
    <joint axis="0 1 0" range="-1 1" armature="0.01" damping="0.1"/>
    <geom type="capsule" rgba="0.2 0.4 0.7 1" contype="0" conaffinity="0"/>
    <position kp="60" kv="2" ctrlrange="-0.5 0.5" forcerange="-24 24"/>
    <default class="roll">
      <joint axis="1 0 0" range="-0.8 0.8"/>
    </default>
    <default class="motor">
      <geom type="cylinder" size="0.045" mass="0.65" rgba="0.15 0.15 0.15 1"/>
    </default>
    <default class="thigh">
      <geom fromto="0 0 0 0 0 -0.21" size="0.02" mass="0.8"/>
    </default>
    <default class="shin">
      <geom fromto="0 0 0 0 0 -0.21" size="0.011" mass="0.15" rgba="0.15 0.15 0.15 1"/>
    </default>
    <default class="foot">
      <geom type="sphere" pos="0 0 -0.21" size="0.022" mass="0.05" contype="1" rgba="0.9 0.3 0.2 1"/>
    </default>
  </default>
  <worldbody>
    <geom type="plane" size="0 0 1" material="floor" rgba="1 1 1 1" conaffinity="1"/>
    <body name="trunk" pos="0 0 0.34">
      <freejoint/>
      <site name="imu"/>
      <light mode="track" pos="0.3 -0.6 2.5" dir="-0.1 0.25 -1" diffuse="0.3 0.3 0.3"/>
      <camera mode="track" pos="0.35 -1 0.2" xyaxes="1 0.35 0 -0.11 0.31 1"/>
      <geom type="box" size="0.2 0.07 0.05" mass="5.4"/>
      <geom type="box" pos="0.24 0 0.015" size="0.04 0.045 0.035" mass="0"/>
      <body pos="0.19 0.05 0">
        <joint name="front_left_roll" class="roll"/>
        <geom class="motor" fromto="0 0 0 0 0.05 0"/>
        <body pos="0 0.08 0" euler="0 0.85 0">
          <joint name="front_left_hip"/>
          <geom class="thigh"/>
          <body pos="0 0 -0.21" euler="0 -1.5 0">
            <joint name="front_left_knee"/>
            <geom class="shin"/>
            <geom name="front_left" class="foot"/>
          </body>
        </body>
      </body>
      <body pos="0.19 -0.05 0">
        <joint name="front_right_roll" class="roll"/>
        <geom class="motor" fromto="0 0 0 0 -0.05 0"/>
        <body pos="0 -0.08 0" euler="0 0.85 0">
          <joint name="front_right_hip"/>
          <geom class="thigh"/>
          <body pos="0 0 -0.21" euler="0 -1.5 0">
            <joint name="front_right_knee"/>
            <geom class="shin"/>
            <geom name="front_right" class="foot"/>
          </body>
        </body>
      </body>
      <body pos="-0.19 0.05 0">
        <joint name="rear_left_roll" class="roll"/>
        <geom class="motor" fromto="0 0 0 0 0.05 0"/>
        <body pos="0 0.08 0" euler="0 0.85 0">
          <joint name="rear_left_hip"/>
          <geom class="thigh"/>
          <body pos="0 0 -0.21" euler="0 -1.5 0">
            <joint name="rear_left_knee"/>
            <geom class="shin"/>
            <geom name="rear_left" class="foot"/>
          </body>
        </body>
      </body>
      <body pos="-0.19 -0.05 0">
        <joint name="rear_right_roll" class="roll"/>
        <geom class="motor" fromto="0 0 0 0 -0.05 0"/>
        <body pos="0 -0.08 0" euler="0 0.85 0">
          <joint name="rear_right_hip"/>
          <geom class="thigh"/>
          <body pos="0 0 -0.21" euler="0 -1.5 0">
            <joint name="rear_right_knee"/>
            <geom class="shin"/>
            <geom name="rear_right" class="foot"/>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
  <actuator>
    <position joint="front_left_roll"/>
    <position joint="front_left_hip"/>
    <position joint="front_left_knee"/>
    <position joint="front_right_roll"/>
    <position joint="front_right_hip"/>
    <position joint="front_right_knee"/>
    <position joint="rear_left_roll"/>
    <position joint="rear_left_hip"/>
    <position joint="rear_left_knee"/>
    <position joint="rear_right_roll"/>
    <position joint="rear_right_hip"/>
    <position joint="rear_right_knee"/>
  </actuator>
  <sensor>
    <gyro site="imu"/>
    <velocimeter site="imu"/>
    <framepos objtype="geom" objname="front_left"/>
    <framepos objtype="geom" objname="front_right"/>
    <framepos objtype="geom" objname="rear_left"/>
    <framepos objtype="geom" objname="rear_right"/>
    <framelinvel objtype="geom" objname="front_left"/>
    <framelinvel objtype="geom" objname="front_right"/>
    <framelinvel objtype="geom" objname="rear_left"/>
    <framelinvel objtype="geom" objname="rear_right"/>
  </sensor>
</mujoco>
