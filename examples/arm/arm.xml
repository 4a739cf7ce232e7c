<!-- A three-joint arm with a suction gripper, and a block to pick up. -->
<mujoco model="arm">
  <compiler angle="radian" autolimits="true"/>
  <option timestep="0.01" integrator="implicitfast"/>
  <default>
    <joint armature="0.02" damping="0.2"/>
    <geom type="capsule" size="0.018" rgba="0.2 0.4 0.7 1" contype="0" conaffinity="0"/>
    <velocity kv="5" ctrlrange="-1.5 1.5" forcerange="-4 4"/>
  </default>
  <worldbody>
    <light pos="0.3 -0.5 1.5"/>
    <camera pos="0.55 -0.65 0.45" xyaxes="1 0.5 0 -0.2 0.4 1"/>
    <geom type="plane" size="2 2 0.1" rgba="0.8 0.8 0.8 1" conaffinity="1"/>
    <body gravcomp="1">
      <joint name="base" axis="0 0 1" range="-1.2 1.2"/>
      <geom fromto="0 0 0 0 0 0.15" size="0.03"/>
      <body pos="0 0 0.15" euler="0 -0.8 0" gravcomp="1">
        <joint name="shoulder" axis="0 1 0" range="-0.7 0.7"/>
        <geom fromto="0 0 0 0.22 0 0"/>
        <body pos="0.22 0 0" euler="0 1.5 0" gravcomp="1">
          <joint name="elbow" axis="0 1 0" range="-0.8 0.9"/>
          <geom fromto="0 0 0 0.2 0 0" size="0.014"/>
          <body name="gripper" pos="0.22 0 0" gravcomp="1">
            <geom type="sphere" size="0.02" rgba="0.1 0.1 0.1 1"/>
          </body>
        </body>
      </body>
    </body>
    <body name="block" pos="0.3 0 0.02">
      <joint type="free" armature="0.0005" damping="0.005"/>
      <geom type="box" size="0.02 0.02 0.02" mass="0.05" rgba="0.9 0.3 0.2 1" contype="1"/>
    </body>
  </worldbody>
  <equality>
    <connect name="suction" body1="block" body2="gripper" anchor="0 0 0.02" active="false"/>
  </equality>
  <actuator>
    <velocity joint="base"/>
    <velocity joint="shoulder"/>
    <velocity joint="elbow"/>
  </actuator>
</mujoco>
