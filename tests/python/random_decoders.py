"""Random decoders, driven as streams with forks, rewinds, selections and ragged batches.

A decoder is one layer of attention, whose KV cache has one of the forms that exporters write. The
oracle is NumPy, which keeps each sequence's keys and values as a plain array.
"""

import collections
import copy
import sys
from dataclasses import dataclass

import numpy as np
import pytest
from onnx import helper, numpy_helper

import ringlet
import seed_range

FORMS = ("growing", "preallocated", "sliding", "scatter", "shared", "past", "concat")
GROUP_QUERY = FORMS[:3]
RAGGED = (*GROUP_QUERY, "scatter")
ROOM = 80
ACTIONS = 30


@dataclass(frozen=True)
class Decoder:
    form: str
    dtype: type
    heads: int
    groups: int
    width: int
    window: int  # Or 0.
    room: int  # The cache's first length.
    sinks: np.ndarray | None

    @staticmethod
    def drawn(seed, random):
        form = FORMS[seed % len(FORMS)]
        groups = int(random.integers(1, 4))
        heads = groups * (1 if form in ("shared", "concat") else int(random.choice([1, 2, 3, 7])))
        has_window = form == "sliding" or (form in GROUP_QUERY and random.random() < 0.4)
        window = int(random.integers(1, 9)) if has_window else 0
        room = {"sliding": window + int(random.integers(0, 9))}.get(form, ROOM)
        dtype = np.float16 if random.random() < 0.3 else np.float32
        has_sinks = form in GROUP_QUERY and random.random() < 0.3
        return Decoder(
            form,
            dtype,
            heads,
            groups,
            int(random.choice([4, 16, 24, 64])),
            window,
            0 if form in ("growing", "past", "concat") else room,
            random.standard_normal(heads).astype(dtype) if has_sinks else None,
        )

    def attention(self):
        node = helper.make_node
        pasts, results = ["past_k", "past_v"], ["y", "present_k", "present_v"]
        counts = {"q_num_heads": self.heads, "kv_num_heads": self.groups}
        if self.form in GROUP_QUERY:
            sinks = [] if self.sinks is None else ["", "", "", "", "sinks"]
            options = {"num_heads": self.heads, "kv_num_heads": self.groups}
            options["local_window_size"] = self.window or -1
            options["sliding_window_cache"] = int(self.form == "sliding")
            inputs = [*"qkv", *pasts, "last", "total", *sinks]
            return [node("GroupQueryAttention", inputs, results, domain="com.microsoft", **options)]
        if self.form == "shared":
            inputs = [*"qkv", "", "", "", *pasts, "held"]
            options = {"num_heads": self.heads, "unidirectional": 1, "domain": "com.microsoft"}
            return [node("MultiHeadAttention", inputs, results, **options)]
        if self.form == "past":
            return [node("Attention", [*"qkv", "", *pasts], results, is_causal=1, **counts)]
        nodes = []
        for x in "qkv":
            nodes.append(node("Reshape", [x, "split"], [f"{x}_split"]))
            nodes.append(node("Transpose", [f"{x}_split"], [f"{x}_heads"], perm=[0, 2, 1, 3]))
        for x in "kv":
            operands, result = [f"past_{x}", f"{x}_heads"], [f"present_{x}"]
            if self.form == "scatter":
                nodes.append(node("TensorScatter", [*operands, "starts"], result))
            else:
                nodes.append(node("Concat", operands, result, axis=2))
        if self.form == "scatter":
            inputs = ["q_heads", *results[1:], "", "", "", "ends"]
            nodes.append(node("Attention", inputs, ["mixed"], is_causal=1))
        else:
            nodes += [
                node("Transpose", ["present_k"], ["turned"], perm=[0, 1, 3, 2]),
                node("MatMul", ["q_heads", "turned"], ["products"]),
                node("Mul", ["products", "scale"], ["scaled"]),
                node("Add", ["scaled", "mask"], ["scores"]),
                node("Softmax", ["scores"], ["weights"]),
                node("MatMul", ["weights", "present_v"], ["mixed"]),
            ]
        nodes.append(node("Transpose", ["mixed"], ["merged"], perm=[0, 2, 1, 3]))
        return [*nodes, node("Reshape", ["merged", "merge"], ["y"])]

    def model(self):
        """A `pick` that is out of range makes a run fail after it has written to the caches."""
        cache = (self.dtype, ["batch", self.groups, "past", self.width])
        new = (self.dtype, ["batch", "new", self.groups * self.width])
        types = {
            "q": (self.dtype, ["batch", "new", self.heads * self.width]), "k": new, "v": new,
            "past_k": cache, "past_v": cache, "last": (np.int32, ["batch"]),
            "total": (np.int32, []), "held": (np.int32, [1]), "starts": (np.int64, ["batch"]),
            "ends": (np.int64, ["batch"]), "mask": (self.dtype, ["new", "all"]),
            "pick": (np.int64, []),
        }  # fmt: skip
        weights = {"split": np.int64([0, 0, -1, self.width]), "merge": np.int64([0, 0, -1])}
        weights |= {"scale": np.array(self.width**-0.5, self.dtype), "sinks": self.sinks}
        nodes = [*self.attention(), helper.make_node("Gather", ["y", "pick"], ["picked"])]
        used = {name for node in nodes for name in node.input}
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(t)), shape)
            for name, (t, shape) in types.items()
            if name in used
        ]
        outputs = map(
            helper.make_empty_tensor_value_info, ["y", "picked", "present_k", "present_v"]
        )
        constants = [
            numpy_helper.from_array(x, name) for name, x in weights.items() if name in used
        ]
        graph = helper.make_graph(nodes, "decoder", inputs, list(outputs), constants)
        opsets = [helper.make_opsetid("", 24), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def attend(self, query, history):
        """For one query, which is the last of its sequence's [positions, 2, groups * width]."""
        seen = history[-self.window :].astype(np.float64).reshape(-1, 2, self.groups, self.width)
        keys, values = np.repeat(seen, self.heads // self.groups, axis=2).swapaxes(0, 1)
        scores = np.einsum("hd,nhd->hn", query.reshape(self.heads, -1), keys) * self.width**-0.5
        weights = np.exp(scores)
        totals = weights.sum(1) + (0 if self.sinks is None else np.exp(np.float64(self.sinks)))
        return np.einsum("hn,nhd->hd", weights / totals[:, None], values).ravel()


class Session:
    """A stream, and each of its sequences' keys and values."""

    def __init__(self, decoder, model, random, batch):
        self.decoder, self.random = decoder, random
        shape = batch, decoder.groups, decoder.room, decoder.width
        caches = {name: self.noise(*shape) for name in ("past_k", "past_v")}
        self.stream = model.stream({"present_*": "past_*"}, caches)
        self.histories = [self.noise(0, 2, decoder.groups * decoder.width)] * batch
        self.written = 0  # Since the state was last replaced.

    def noise(self, *shape):
        return self.random.standard_normal(shape).astype(self.decoder.dtype)

    def lengths(self):
        return np.int64([len(history) for history in self.histories])

    def fork(self):
        fork = copy.copy(self)
        fork.stream = self.stream.fork()
        return fork

    def feed(self, count, starts, ends):
        decoder, batch, total = self.decoder, len(starts), int(starts.max()) + count
        feed = {x: self.noise(batch, count, decoder.groups * decoder.width) for x in "kv"}
        feed |= {"q": self.noise(batch, count, decoder.heads * decoder.width), "pick": 0}
        feed |= {"last": np.int32(ends - 1), "total": np.int32(total), "held": np.int32(starts[:1])}
        feed |= {"starts": starts, "ends": ends}
        feed["mask"] = np.triu(np.full((count, total), -np.inf, decoder.dtype), total - count + 1)
        return {
            port.name: feed[port.name] for port in self.stream.model.inputs if port.name in feed
        }

    def run(self):
        decoder, starts = self.decoder, self.lengths()
        count = int(self.random.choice([1, 1, 1, 2, 5, 19]))
        if starts.max() + count > ROOM:
            return
        ends = starts + count
        if decoder.form in GROUP_QUERY and not starts.any():  # A prompt, padded on the right.
            ends[1:] = self.random.integers(1, count + 1, len(ends) - 1)
        feed = self.feed(count, starts, ends)
        y = self.stream.run(feed)["y"]
        new = np.stack([feed["k"], feed["v"]], axis=2)
        self.histories = [
            np.concatenate([old, more])[:end]
            for old, more, end in zip(self.histories, new, ends, strict=True)
        ]
        self.written += count
        error = 2e-2 if decoder.dtype == np.float16 else 1e-4
        for row, history in enumerate(self.histories):
            for i in range(ends[row] - starts[row]):
                wanted = decoder.attend(feed["q"][row, i], history[: starts[row] + i + 1])
                np.testing.assert_allclose(y[row, i], wanted, atol=error)

    def fail(self):
        """It would overwrite the last position, if the form lets a sequence be cut short."""
        back = self.decoder.form not in ("past", "concat")
        starts = np.maximum(self.lengths() - back, 0)
        with pytest.raises(ringlet.RunError):
            self.stream.run(self.feed(2, starts, starts + 2) | {"pick": 99})

    def rewind(self):
        count = int(self.random.integers(0, min(self.written, self.lengths().min()) + 1))
        try:
            self.stream.rewind(count)
        except ringlet.InvalidInput:
            assert self.decoder.form == "sliding", "only a window may refuse to rewind"
            return
        self.histories = [history[: len(history) - count] for history in self.histories]
        self.written -= count

    def shorten(self):
        """Each sequence forgets its own number of positions, by the length that a run is given."""
        if self.decoder.form in RAGGED and self.decoder.form != "sliding":
            self.histories = [old[: self.random.integers(len(old) + 1)] for old in self.histories]

    def select(self, other=None):
        pool = self.histories + (other.histories if other else [])
        count = len(self.histories) if self.random.random() < 0.6 else self.random.integers(1, 5)
        rows = self.random.integers(0, len(pool), count)
        self.stream.select(rows, other and other.stream)
        if rows.max() >= len(self.histories):
            self.written = 0
        self.histories = [pool[row] for row in rows]

    def reload(self):
        self.stream.set_state(self.stream.state())
        self.written = 0


def check(seed, target="cpu", with_onnx_runtime=False):
    random = np.random.default_rng(seed)
    decoder = Decoder.drawn(seed, random)
    model = ringlet.load(decoder.model(), target=target)
    sessions = [Session(decoder, model, random, int(random.integers(1, 4)))]
    actions = ["run"] * 7 + ["fail", "rewind", "rewind", "shorten", "select", "select", "join"]
    tally = collections.Counter()
    for number in range(ACTIONS):
        session, other = (sessions[i] for i in random.integers(0, len(sessions), 2))
        action = str(random.choice([*actions, "fork", "drop", "reload"]))
        try:
            if action == "fork":
                sessions.append(session.fork())
            elif action == "drop":
                sessions = [session]
            elif action == "join":
                session.select(other if decoder.form in RAGGED else session)
            else:
                getattr(session, action)()
        except AssertionError as error:
            return [f"{action}, action {number} of {decoder}: {error}"], tally
        tally[f"{action}s"] += 1
    return [], tally


def serialised(seed):
    return Decoder.drawn(seed, np.random.default_rng(seed)).model().SerializeToString()


if __name__ == "__main__":
    sys.exit(seed_range.main(__doc__, check, serialised))
