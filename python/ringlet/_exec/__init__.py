"""Puts Ringlet under an application that was written for ONNX Runtime.

`ringlet exec` loads this into any Python that has ONNX Runtime, whether or not Ringlet is installed
there. So it imports by relative names alone, and nothing that needs `_core`.
"""
