"""Puts Ringlet under an application that was written for ONNX Runtime.

`ringlet exec` loads this into any Python that has ONNX Runtime, whether or not Ringlet is installed
there. So it imports by relative names alone, and nothing that needs `_core`.

The Python module does not go through ONNX Runtime's C interface. src/provider/exec/ does the same
for the code that does, and writes to the same ledger.
"""
