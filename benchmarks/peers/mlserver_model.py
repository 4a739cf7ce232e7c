"""The ONNX file as an MLServer runtime."""

import onnxruntime
from mlserver import MLModel
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceResponse


class OnnxModel(MLModel):
    async def load(self):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(self.settings.parameters.uri, options)
        return True

    async def predict(self, payload):
        rows = NumpyCodec.decode_input(payload.inputs[0])
        (action,) = self.session.run(["action"], {"observation": rows})
        output = NumpyCodec.encode_output("action", action)
        return InferenceResponse(model_name=self.name, outputs=[output])
