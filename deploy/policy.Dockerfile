# The serving image with one policy inside. The build context is the folder that has policy.onnx.
ARG SERVER=bdq

FROM ${SERVER}
COPY --chown=10001:10001 policy.onnx /models/policy.onnx
# A damaged file, or one that this version of the server cannot run, fails the build.
RUN ["bdq", "inspect", "/models/policy.onnx"]
