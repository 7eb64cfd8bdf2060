"""Runs models on ONNX Runtime in a child process, since it can crash on empty tensors."""

import functools
import os
import pickle
import subprocess
import sys


@functools.cache
def child():
    return subprocess.Popen(
        [sys.executable, __file__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"ORT_DISABLE_TELEMETRY": "1"},
    )


def onnx_runtime_outputs(model, feeds):
    """The outputs for each feed, or None for a run that fails or crashes."""
    process = child()
    pickle.dump((model, feeds), process.stdin)
    process.stdin.flush()
    try:
        return pickle.load(process.stdout)
    except EOFError:
        child.cache_clear()
        process.communicate()
        if process.returncode >= 0:
            raise
        return [None] * len(feeds)


def serve():
    import onnxruntime
    from onnxruntime.capi import onnxruntime_pybind11_state as errors

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.enable_cpu_mem_arena = options.enable_mem_pattern = options.enable_mem_reuse = False

    def run(session, feed):
        try:
            return session.run(None, feed)
        except (errors.Fail, errors.InvalidArgument, errors.RuntimeException):
            return None

    while sys.stdin.buffer.peek(1):
        model, feeds = pickle.load(sys.stdin.buffer)
        session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        pickle.dump([run(session, feed) for feed in feeds], sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    serve()
