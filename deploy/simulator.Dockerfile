# An example simulator: MuJoCo, the bdq client and a paced controller.
ARG BASE=python:3.14-slim

FROM ${BASE}
COPY . /source
RUN python3 -m venv /opt/simulator \
 && /opt/simulator/bin/pip install --no-cache-dir --constraint /source/constraints.txt \
      /source "gymnasium[mujoco]"
USER 10001:10001
ENTRYPOINT ["/opt/simulator/bin/python", "/source/examples/controller.py"]
