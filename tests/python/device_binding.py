"""Decodes through the provider with the caches bound on a device, and prints each step's upload.

python tests/python/device_binding.py cuda
"""

import json
import sys

import onnxruntime as ort

import ringlet.provider
from casekit import Draw, flag
from provider_kit import assert_agrees, model_of, on_cpu, session_options

# As in Whisper, only the first step reads `hidden`.
MERGED = model_of(
    """main (bool[1] cached, float[2, 1, 4] word, float[2, m, 4] past, float[2, n, 4] hidden)
    => (float[2, k, 4] present, float[2, 4] y) {
    present = If (cached) <
        then_branch = more () => (float[2, k, 4] both) { both = Concat <axis = 1> (past, word) },
        else_branch = first () => (float[2, k, 4] made) { made = Mul (hidden, word) }>
    y = ReduceMax <axes = [1], keepdims = 0> (present)
}""",
    16,
)


def session_on(memory, model, initializers=None, **options):
    ringlet.provider.register(memory)
    providers = [(ringlet.provider.get_ep_name(memory), options)]
    return ort.InferenceSession(
        model.SerializeToString(),
        session_options(None, initializers),
        providers,
        enable_fallback=False,
    )


def decode(memory):
    """Checks each step against the CPU provider. Gives the bytes that each uploads."""
    draw, session, peer = Draw("decode"), session_on(memory, MERGED), on_cpu(MERGED)
    binding, uploads = session.io_binding(), []
    feed = {"past": draw(2, 0, 4), "hidden": draw(2, 500, 4)}
    for step in range(5):
        before = ringlet.provider.traffic().uploaded_bytes
        fresh = {"cached": flag([step > 0]), "word": draw(2, 1, 4)}
        for name, array in (fresh if step > 0 else fresh | feed).items():
            binding.bind_cpu_input(name, array)
        binding.bind_output("present", "cuda" if memory == "cuda" else "gpu")
        binding.bind_output("y")
        session.run_with_iobinding(binding)
        present, y = binding.get_outputs()
        binding.bind_ortvalue_input("past", present)
        uploads.append(ringlet.provider.traffic().uploaded_bytes - before)
        expected = peer.run(None, feed | fresh)
        assert_agrees([present.numpy(), y.numpy()], expected)
        feed["past"] = expected[0]
    return uploads


if __name__ == "__main__":
    print(json.dumps(decode(sys.argv[1])))
