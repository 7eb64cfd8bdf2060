"""Serves models over HTTP, in the Open Inference Protocol and in OpenAI's.

>>> app = ringlet.serve.application("minilm/model.onnx", "smollm2")  # for any ASGI server
>>> ringlet.serve.run(app, port=8000)
"""

from ringlet._package import needing_extra

with needing_extra("serve"):
    from ringlet.serve._application import application
    from ringlet.serve._hosting import deployment, run
    from ringlet.serve._limits import Limits

__all__ = ["Limits", "application", "deployment", "run"]
