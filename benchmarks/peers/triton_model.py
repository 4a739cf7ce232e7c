"""The ONNX file behind Triton's Python backend, the only backend that its wheel has."""

import json

import numpy as np
import onnxruntime
import triton_python_backend_utils as backend


class TritonPythonModel:
    def initialize(self, arguments):
        path = json.loads(arguments["model_config"])["parameters"]["file"]["string_value"]
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(path, options)

    def execute(self, requests):
        rows = [request.inputs()[0].as_numpy() for request in requests]
        if len(rows) == 1:
            actions = self.session.run(["action"], {"observation": rows[0]})
        else:  # from its dynamic batcher
            (joined,) = self.session.run(["action"], {"observation": np.concatenate(rows)})
            actions = np.split(joined, np.cumsum([len(part) for part in rows])[:-1])
        return [backend.InferenceResponse([backend.Tensor("action", part)]) for part in actions]
