"""OpenAI's protocol, through its own client, against a plain loop over ONNX Runtime."""

import json

import numpy as np
import onnx
import openai
import pytest
from starlette.testclient import TestClient

import ringlet
import tiny_language as tiny
from ringlet.serve import Limits, application
from serve_kit import answer_on, held, serving, wait_until

MODELS = {
    "builder": ("builder", ""),
    "optimum": ("optimum", ""),
    "recurrent": ("builder", "recurrent"),
    "dynamic": ("optimum", "dynamic"),
}
MESSAGES = [{"role": "system", "content": "be brief"}, {"role": "user", "content": "a<|end|>é"}]
TEXT = "/v1/completions"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("languages")
    for name, kind in MODELS.items():
        tiny.write(root / name, *kind)
    return root


@pytest.fixture(scope="module")
def server(root):
    limits = Limits(max_batch=4, max_context=600, max_queue=8)
    with serving(*(root / name for name in MODELS), api_key="secret", limits=limits) as client:
        yield client


@pytest.fixture(scope="module")
def client(server):
    url = f"http://127.0.0.1:{server.port}/v1"
    http = openai.DefaultHttpxClient(trust_env=False)
    with openai.OpenAI(base_url=url, api_key="secret", max_retries=0, http_client=http) as client:
        yield client


def alone(folder, prompt, count):
    return bytes(tiny.greedy(folder, list(prompt), count)).decode()


def asking(model, prompt, count, **others):
    return {"model": model, "prompt": prompt, "max_tokens": count, "temperature": 0, **others}


def test_chat_whole_and_streamed(root, client):
    assert [model.id for model in client.models.list()] == list(MODELS)
    wanted = alone(root / "builder", tiny.tokens_of(MESSAGES), 12)
    asked = {"model": "builder", "messages": MESSAGES, "temperature": 0}
    whole = client.chat.completions.create(max_completion_tokens=12, **asked)
    assert (whole.choices[0].message.content, whole.choices[0].finish_reason) == (wanted, "length")
    assert whole.usage.total_tokens == len(tiny.tokens_of(MESSAGES)) + 12

    asked |= {"stream": True, "stream_options": {"include_usage": True}, "stop": wanted[8:]}
    *chunks, last = client.chat.completions.create(**asked)
    assert chunks[0].choices[0].delta.role == "assistant"
    assert "".join(each.choices[0].delta.content for each in chunks) == wanted.split(wanted[8:])[0]
    assert [each.choices[0].finish_reason for each in chunks][-2:] == [None, "stop"]
    assert last.usage.prompt_tokens == whole.usage.prompt_tokens


def test_content_may_be_in_parts(root, client):
    parts = [{"type": "text", "text": text} for text in ("a", "<|end|>")]
    asked = {"model": "builder", "temperature": 0, "max_tokens": 8}
    answer = client.chat.completions.create(messages=[{"role": "user", "content": parts}], **asked)
    prompt = tiny.tokens_of([{"role": "user", "content": "a\n<|end|>"}])
    assert answer.choices[0].message.content == alone(root / "builder", prompt, 8)


def test_each_request_may_have_an_event_loop_of_its_own(root):
    client = TestClient(application(root / "builder", threads=1))
    for prompt in ("a", "b"):
        answer = client.post(TEXT, json=asking("builder", prompt, 5)).json()
        assert answer["choices"][0]["text"] == alone(root / "builder", prompt.encode(), 5)


def test_a_completion_that_outgrows_the_short_rotary_tables(tmp_path):
    folder = tiny.write(tmp_path / "tiny", "builder", "long context")
    prompt = bytes(np.random.default_rng(0).integers(97, 123, tiny.SWITCH - 4, np.uint8)).decode()
    start = alone(folder, prompt.encode(), 5)
    with serving(folder) as server:
        answers = ask_together(server, [asking("tiny", x, 20) for x in (prompt, "a")])
    assert [answer["choices"][0]["text"] for _, answer in answers] == [
        start + alone(folder, (prompt + start).encode(), 15),
        alone(folder, b"a", 20),
    ]


def test_a_cache_whose_first_axis_is_not_the_batch(root, tmp_path):
    """ONNX Runtime's own exporter stacks the keys and the values."""
    folder = tiny.write(tmp_path / "tiny", "optimum")
    model = onnx.load(folder / "model.onnx")
    graph, make = model.graph, onnx.helper.make_node
    for ports, name in [(graph.input, "past_0"), (graph.output, "present_0")]:
        del ports[-2:]
        shape = [2, "batch_size", 1, f"{name}_length", tiny.WIDTH]
        ports.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))
    for index, kind in enumerate(["key", "value"]):
        graph.initializer.append(onnx.numpy_helper.from_array(np.array(index), kind))
        graph.node.insert(0, make("Gather", ["past_0", kind], [f"past_key_values.0.{kind}"]))
    graph.node.append(make("SequenceConstruct", ["present.0.key", "present.0.value"], ["pair"]))
    graph.node.append(make("ConcatFromSequence", ["pair"], ["present_0"], axis=0, new_axis=1))
    onnx.save(model, folder / "model.onnx")
    with serving(folder) as server:
        answers = ask_together(server, [asking("tiny", x, 20) for x in ("a", "bcd")])
    wanted = [alone(root / "optimum", x, 20) for x in (b"a", b"bcd")]
    assert [answer["choices"][0]["text"] for _, answer in answers] == wanted


@pytest.mark.filterwarnings("ignore:deprecated")
def test_completions_with_several_prompts_and_choices(root, client):
    streamed = client.completions.create(model="optimum", prompt="abc", temperature=0, stream=True)
    assert "".join(each.choices[0].text for each in streamed) == alone(root / "optimum", b"abc", 16)

    asked = {"temperature": 9, "max_tokens": 10}
    answer = client.completions.create(model="optimum", prompt=["a", "bcd"], n=2, seed=5, **asked)
    model = ringlet.LanguageModel(root / "optimum")
    wanted = ["".join(model.generate(x, seed=n, **asked)) for x in ("a", "bcd") for n in (5, 6)]
    assert [choice.text for choice in answer.choices] == wanted
    assert (answer.usage.prompt_tokens, answer.usage.completion_tokens) == (4, 40)
    assert (
        client.completions.create(model="optimum", prompt=[97], max_tokens=0).choices[0].text == ""
    )


def ask_together(server, bodies):
    connections = []
    with held(ringlet.Stream, "run"):
        for body in bodies:
            connections.append(server.send(TEXT, body))
            server.wait_for("ringlet_queue", len(connections))
    return [answer_on(each) for each in connections]


@pytest.mark.parametrize("name", MODELS)
def test_requests_join_and_leave_and_each_gets_its_own_text(root, server, name):
    shapes = [(3, 60), (40, 9), (1, 25), (300, 14), (7, 1), (90, 50), (2, 30), (19, 33)]
    prompts = [
        ("the quick brown fox, " * 16)[i : i + length] for i, (length, _) in enumerate(shapes)
    ]
    bodies = [asking(name, prompt, shape[1]) for prompt, shape in zip(prompts, shapes, strict=True)]
    for body, (_, answer) in zip(bodies, ask_together(server, bodies), strict=True):
        if name == "dynamic":  # A prompt's chunks show in its logits.
            wanted = server.ask(TEXT, body)[1]["choices"][0]["text"]
        else:
            wanted = alone(root / name, body["prompt"].encode(), body["max_tokens"])
        assert answer["choices"][0]["text"] == wanted
    steps = {
        n: server.metric(f'ringlet_batch_requests_bucket{{le="{n}",model="{name}"}}')
        for n in (1.0, 2.0, 4.0, "+Inf")
    }
    assert steps[4.0] == steps["+Inf"]
    assert steps[1.0] == steps[4.0] if name == "dynamic" else steps[2.0] < steps[4.0]


@pytest.mark.parametrize("exporter", ["builder", "optimum"])
def test_a_row_that_fails_harms_no_other(tmp_path, exporter):
    """The configuration promises more positions than the model has."""
    folder = tiny.write(tmp_path / "tiny", exporter)
    (folder / "genai_config.json").write_text(json.dumps({"model": {"context_length": 5000}}))
    bodies = [asking("tiny", "abc", 60), asking("tiny", "a" * (tiny.CONTEXT - 9), 60)]
    with serving(folder) as server:
        (_, spared), (status, _) = ask_together(server, bodies)
    assert status == 400
    assert spared["choices"][0]["text"] == alone(folder, b"abc", 60)


@pytest.mark.parametrize("streamed", [False, True])
def test_a_client_that_leaves_ends_its_completion(server, streamed):
    written = 'ringlet_tokens_total{kind="completion"'
    before = server.metric(written)
    with held(ringlet.Stream, "run") as calls:
        connection = server.send(TEXT, asking("builder", "a", 500, stream=streamed))
        wait_until(lambda: calls)
        connection.close()
        server.wait_for("ringlet_queue", 0)
    assert server.ask(TEXT, asking("builder", "a", 3))[0] == 200
    server.wait_for("ringlet_sequences", 0)
    assert server.metric(written) - before == 1 + 3


@pytest.mark.parametrize(
    ("asked", "status", "cause"),
    [
        ({"model": "absent"}, 404, "model_not_found"),
        ({"extra_headers": {"Authorization": "Bearer wrong"}}, 401, "invalid_api_key"),
        ({"messages": [{"role": "user", "content": "a" * 600}]}, 400, "context_length_exceeded"),
        ({"max_tokens": 599}, 400, "context_length_exceeded"),
        ({"messages": []}, 400, "messages"),
        ({"messages": [{"role": "end", "content": ""}]}, 400, "role"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, 400, "'text'"),
        ({"temperature": "hot"}, 400, "temperature must be"),
        ({"stop": {"a": 1}}, 400, "stop takes"),
        ({"extra_body": {"repetition_penalty": 1.2}}, 400, "repetition_penalty is not"),
        ({"n": 5}, 400, "the limit is 4"),
        ({"tools": [{"type": "function"}]}, 400, "tools is not supported"),
    ],
)
def test_a_bad_request_gets_the_status_that_clients_expect(client, asked, status, cause):
    with pytest.raises(openai.APIStatusError) as refusal:
        client.chat.completions.create(**{"model": "builder", "messages": MESSAGES} | asked)
    assert refusal.value.status_code == status
    assert cause in (refusal.value.code or refusal.value.message)


def test_a_full_queue_is_a_429(server):
    with held(ringlet.Stream, "run"):
        connections = [server.send(TEXT, asking("builder", "a", 1)) for _ in range(8)]
        server.wait_for("ringlet_queue", 8)
        assert server.ask(TEXT, asking("builder", "a", 1))[0] == 429
    assert [answer_on(each)[0] for each in connections] == [200] * 8
