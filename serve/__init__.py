"""Running an exported policy: in process, as a server, and through its client."""

import os

# onnxruntime reads this when it is imported, and otherwise sends telemetry.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
