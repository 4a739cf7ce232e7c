# The serving image: no torch, no simulator, no compiler. BASE needs Python 3.14 with venv.
ARG BASE=python:3.14-slim

FROM ${BASE} AS build
COPY . /source
RUN python3 -m venv /opt/bdq \
 && /opt/bdq/bin/pip install --no-cache-dir --constraint /source/constraints.txt "/source[serve]" \
 && /opt/bdq/bin/pip uninstall --yes pip

FROM ${BASE}
COPY --from=build /opt/bdq /opt/bdq
# A volume mounted at /run/bdq starts with this owner, so the server can put its socket there.
RUN install --directory --owner=10001 --group=10001 /run/bdq
# Inside a container, loopback cannot be reached from outside: publish the port with care.
ENV PATH=/opt/bdq/bin:$PATH \
    ORT_DISABLE_TELEMETRY=1 \
    BDQ_MODELS=/models/policy.onnx \
    BDQ_LISTEN=0.0.0.0:50051
USER 10001:10001
EXPOSE 50051
HEALTHCHECK --interval=10s --timeout=3s --start-period=5s CMD ["bdq", "health"]
ENTRYPOINT ["bdq", "serve"]
