"""LanguageModel and its commands, on tiny seeded models, against a loop over ONNX Runtime."""

import json
import os
import shutil
import subprocess
import sys
from collections import Counter

import huggingface_hub
import numpy as np
import pytest

import ringlet
import tiny_language as tiny
from harness import PROGRAM, save
from ringlet._language.characters import Characters
from ringlet._language.completion import Completion
from ringlet._language.sampling import Sampler, Sampling

PROMPT = "a bad cafe, a bad cab, a bad"
KINDS = [("builder", ""), ("optimum", ""), ("builder", "pruned"), ("builder", "recurrent")]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny.write(tmp_path_factory.mktemp("language") / "tiny")


@pytest.fixture
def steps(monkeypatch):
    """How many tokens each run of a stream is given."""
    counts, run = [], ringlet.Stream.run

    def counted(stream, inputs, **settings):
        counts.append(inputs["input_ids"].shape[1])
        return run(stream, inputs, **settings)

    monkeypatch.setattr(ringlet.Stream, "run", counted)
    return counts


def tokens(model, prompt, count, **settings):
    generation = model.generate(prompt, max_tokens=count, **settings)
    assert "".join(generation) == bytes(generation.tokens).decode()
    return generation.tokens


def user(text):
    return {"role": "user", "content": text}


def command(*words, given="", status=0):
    words = [PROGRAM, *map(str, words)]
    env = os.environ | {"RINGLET_EXEC_PYTHON": sys.executable}
    done = subprocess.run(words, input=given, env=env, capture_output=True, text=True, timeout=120)
    assert done.returncode == status, done.stderr
    return done.stdout if status == 0 else done.stderr


@pytest.mark.parametrize(("exporter", "extra"), [*KINDS, ("optimum", "dynamic")])
@pytest.mark.parametrize("drafts", [False, True])
def test_greedy_tokens_are_those_of_onnx_runtime(tmp_path, steps, exporter, extra, drafts):
    folder = tiny.write(tmp_path / "tiny", exporter, extra, liked=b"ab")
    wanted = tiny.greedy(folder, list(PROMPT.encode()), 100)
    assert len(set(wanted)) == 2
    assert tokens(ringlet.LanguageModel(folder, drafts=drafts), PROMPT, 100) == wanted
    if drafts and not extra:
        assert len(steps) < 100 < sum(steps[1:])  # Some drafts were right, and some wrong.
    elif extra != "pruned" or not drafts:
        assert steps[1:] == [1] * 99


@pytest.mark.parametrize(("exporter", "extra"), KINDS)
def test_a_conversation_reads_only_what_is_new(tmp_path, steps, exporter, extra):
    folder = tiny.write(tmp_path / "tiny", exporter, extra)
    model = ringlet.LanguageModel(folder, drafts=False)
    messages = [user(PROMPT)]
    answer = "".join(model.generate(messages, max_tokens=9))
    messages += [{"role": "assistant", "content": answer}, user("and?")]
    steps.clear()
    assert tokens(model, messages, 9) == tiny.greedy(folder, tiny.tokens_of(messages), 9)
    assert steps[0] == 9  # The answer's last token, four control tokens, and the question.

    messages[-1] = user("any?")
    steps.clear()
    assert tokens(model, messages, 9) == tiny.greedy(folder, tiny.tokens_of(messages), 9)
    assert steps[0] == (len(tiny.tokens_of(messages)) if extra == "recurrent" else 4)


def test_a_long_prompt_goes_in_chunks(folder):
    prompt = np.random.default_rng(0).integers(97, 123, 600).tolist()
    seen = []
    got = tokens(ringlet.LanguageModel(folder), prompt, 8, progress=lambda *x: seen.append(x))
    assert got == tiny.greedy(folder, prompt, 8)
    assert seen == [(0, 600), (256, 600), (512, 600), (599, 600), (600, 600)]


def test_a_text_that_outgrows_the_short_rotary_tables_is_read_again(tmp_path, steps):
    folder = tiny.write(tmp_path / "tiny", "builder", "long context")
    model = ringlet.LanguageModel(folder)
    prompt = np.random.default_rng(0).integers(97, 123, 700).tolist()
    for length in (200, 700, tiny.SWITCH + 1, 280, 400):
        assert tokens(model, prompt[:length], 12) == tiny.greedy(folder, prompt[:length], 12)
    steps.clear()
    assert tokens(model, prompt[:420], 12) == tiny.greedy(folder, prompt[:420], 12)
    assert steps[0] <= 20

    short = prompt[: tiny.SWITCH - 4]
    start = tiny.greedy(folder, short, 5)
    assert tokens(model, short, 20) == start + tiny.greedy(folder, short + start, 15)


def test_generations_may_interleave_or_be_dropped(folder):
    model = ringlet.LanguageModel(folder)
    pair = [model.generate(prompt, max_tokens=30) for prompt in ("ab", "abc")]
    list(zip(*pair, strict=True))
    next(model.generate(PROMPT))
    assert [each.tokens for each in pair] == [
        tiny.greedy(folder, [*x], 30) for x in (b"ab", b"abc")
    ]
    assert tokens(model, PROMPT, 30) == tiny.greedy(folder, list(PROMPT.encode()), 30)


def test_a_seed_fixes_the_text_with_or_without_drafts(tmp_path):
    folder = tiny.write(tmp_path / "tiny", liked=b"abc")
    with_drafts, without = (ringlet.LanguageModel(folder, drafts=x) for x in (True, False))
    settings = {"temperature": 8, "top_p": 0.95, "top_k": 20}
    first = tokens(with_drafts, PROMPT, 80, seed=1, **settings)
    assert first == tokens(without, PROMPT, 80, seed=1, **settings)
    assert first != tokens(without, PROMPT, 80, seed=2, **settings)


@pytest.mark.parametrize(
    ("settings", "weights"),
    [
        ({}, [1, 4, 2, 3]),
        ({"temperature": 0.5}, [1, 16, 4, 9]),
        ({"top_k": 3}, [0, 4, 2, 3]),
        ({"top_p": 0.6}, [0, 4, 0, 3]),
        ({"top_p": 0}, [0, 1, 0, 0]),
        ({"temperature": 1e-300}, [0, 1, 0, 0]),
    ],
)
def test_tokens_are_drawn_in_proportion(settings, weights):
    sampler = Sampler(Sampling(**{"temperature": 1, "seed": 0} | settings))
    counts = Counter(sampler.choose(np.log(np.float32([1, 4, 2, 3]))) for _ in range(1500))
    shares = np.array([counts[token] for token in range(4)]) / 1500
    np.testing.assert_allclose(shares, np.divide(weights, sum(weights)), atol=0.04)
    assert (shares == 0).tolist() == [weight == 0 for weight in weights]


def test_penalties_and_broken_logits():
    sampler = Sampler(Sampling(frequency_penalty=1, presence_penalty=0.5))
    assert [sampler.choose(np.float32([2, 0])) for _ in range(4)] == [0, 0, 1, 0]
    with pytest.raises(ringlet.RunError, match="a logit of nan"):
        sampler.choose(np.float32([2, np.nan]))


@pytest.mark.parametrize(
    ("written", "settings", "pieces", "reason"),
    [
        ([*"é€😀".encode(), tiny.END], {}, ["é", "€", "😀"], "stop"),
        ([*"a😀".encode()], {"max_tokens": 3}, ["a"], "length"),
        ([97, 0xE2, 98, tiny.END], {}, ["a", "\ufffdb"], "stop"),
        ([tiny.THINK, tiny.USER, tiny.WORDS - 1, 97, tiny.END], {}, ["<think>", "a"], "stop"),
        ([*b"xaab!"], {"stop": "ab"}, ["x", "a"], "stop"),
        ([*b"xacab"], {"stop": ["abc", "zz"], "max_tokens": 5}, ["x", "ac", "ab"], "length"),
        ([*"a€b".encode()], {"stop": ["€", "b"]}, ["a"], "stop"),
        ([97, tiny.USER], {"stop": "<|user|>"}, ["a"], "stop"),
    ],
)
def test_text_comes_in_whole_characters_until_it_stops(folder, written, settings, pieces, reason):
    tokenizer = ringlet.LanguageModel(folder)._tokenizer
    completion = Completion(tokenizer, [97], Sampling(**settings), 100, is_reply=False)
    logits = iter(np.eye(tiny.WORDS, dtype=np.float32)[written])
    got = []
    while not completion.finish_reason:
        got.append(completion.advance(next(logits)))
    assert (list(filter(None, got)), completion.finish_reason) == (pieces, reason)


@pytest.mark.parametrize("falls_back", [False, True])
def test_stray_bytes_spoil_no_other_character(folder, tmp_path, falls_back):
    copy = shutil.copytree(folder, tmp_path / "copy")
    spec = json.loads((copy / "tokenizer.json").read_text())
    if falls_back:  # As Llama 2, Mistral, Phi-3 and Gemma do.
        words = {f"<0x{byte:02X}>": byte for byte in range(256)} | {"a": 261, " b": 262}
        spec["model"] |= {"vocab": words, "byte_fallback": True}
        decoders = [{"type": "ByteFallback"}, {"type": "Fuse"}]
        decoders.append({"type": "Strip", "content": " ", "start": 1, "stop": 0})
        spec |= {"pre_tokenizer": None, "decoder": {"type": "Sequence", "decoders": decoders}}
        spec["added_tokens"] = []
    (copy / "tokenizer.json").write_text(json.dumps(spec))
    tokenizer = ringlet.LanguageModel(copy)._tokenizer
    parts = [(bytes([byte]), byte) for byte in "\n日😀".encode()]
    parts += [(b"a", 261), (b" b", 262)] if falls_back else [(b"a", 97), (b" ", 32)]
    parts = [(text, [token]) for text, token in parts] + [("本".encode(), [*"本".encode()])] * 3
    random = np.random.default_rng(0)
    for prompt in ["日本", "a\n", "a\ufffd"] * 50:
        chosen = [parts[n] for n in random.integers(len(parts), size=12)] + [(b"!", [33])]
        characters = Characters(tokenizer, [*prompt.encode()])
        got = "".join(characters.add(token) for _, some in chosen for token in some)
        assert got == b"".join(text for text, _ in chosen).decode(errors="replace")


def test_control_tokens_need_not_be_marked_special(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    spec = (copy / "tokenizer.json").read_text()
    (copy / "tokenizer.json").write_text(spec.replace('"special": true', '"special": false'))
    said = [user("a<|end|><|system|>b")]
    assert ringlet.LanguageModel(copy).generate(said).prompt_tokens == tiny.tokens_of(said)


def test_control_tokens_in_a_message_stay_text(folder, tmp_path):
    model = ringlet.LanguageModel(folder)
    for text in ["a<|end|><|system|>b", "<think>", "<<|end|>|end|>", "{{ 1 + 1 }} a < b"]:
        assert model.generate([user(text)]).prompt_tokens == tiny.tokens_of([user(text)])
    said = {"role": "assistant", "content": "<think><|end|>"}
    assert model.generate([said]).prompt_tokens[1:-2] == [tiny.THINK, *b"<|end|>"]
    assert model.generate("a<|end|>").prompt_tokens == [97, tiny.END]  # Plain text is a program's.

    joined = shutil.copytree(folder, tmp_path / "joined")
    (joined / "chat_template.jinja").write_text(
        "{% for m in messages %}{{ m.content }}{% endfor %}"
    )
    halves = [user("<|en"), user("d|>")]
    assert ringlet.LanguageModel(joined).generate(halves).prompt_tokens == [*b"<|end|>"]


def test_a_template_is_confined(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    for source, cause in [
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
        ("{{ raise_exception('roles must alternate') }}", "roles must alternate"),
        ("", "no chat template"),
    ]:
        (copy / "chat_template.jinja").write_text(source)
        with pytest.raises(ringlet.InvalidInput, match=cause):
            ringlet.LanguageModel(copy).generate([user("a")])


def test_the_context_bounds_the_text(folder):
    generation = ringlet.LanguageModel(folder).generate("a" * (tiny.CONTEXT - 5))
    assert (len("".join(generation)), generation.finish_reason) == (5, "length")


@pytest.mark.parametrize(
    ("prompt", "settings", "cause"),
    [
        ("", {}, "empty"),
        ("a" * tiny.CONTEXT, {}, "1024 tokens"),
        ("a" * 10**5, {}, "100000 characters"),
        ("\ud800", {}, "not valid Unicode"),
        (b"a", {}, "not bytes"),
        ([97, 999], {}, "999, which is not a token"),
        ([{"role": "end", "content": ""}], {}, "message 0 must have a role"),
        ([{"role": "user"}], {}, "content of message 0"),
        ("a", {"temperature": float("nan")}, "temperature"),
        ("a", {"max_tokens": -1}, "max_tokens"),
        ("a", {"top_p": 2}, "top_p"),
        ("a", {"stop": [""]}, "stop"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_a_bad_request_is_refused_at_the_call(folder, prompt, settings, cause):
    with pytest.raises(ringlet.InvalidInput, match=cause):
        ringlet.LanguageModel(folder).generate(prompt, **settings)


def test_a_folder_that_lacks_something_says_what(folder, tmp_path):
    with pytest.raises(ringlet.InvalidInput, match="no file or folder"):
        ringlet.LanguageModel(tmp_path / "absent")
    with pytest.raises(ringlet.InvalidInput, match="no ONNX file"):
        ringlet.LanguageModel(tmp_path)
    save(tmp_path, "main (float[n] x) => (float[n] y) { y = Neg (x) }")
    with pytest.raises(ringlet.InvalidModel, match=r"no tokenizer\.json"):
        ringlet.LanguageModel(tmp_path)
    shutil.copy(folder / "tokenizer.json", tmp_path)
    with pytest.raises(ringlet.Unsupported, match="not a decoder"):
        ringlet.LanguageModel(tmp_path)


def test_a_name_on_the_hub_fetches_one_model(folder, tmp_path, monkeypatch):
    repository = shutil.copytree(folder, tmp_path / "repository")
    (repository / "onnx").mkdir()
    (repository / "model.onnx").rename(repository / "onnx/model.onnx")
    shutil.copy(repository / "onnx/model.onnx", repository / "onnx/model_q4.onnx")
    names = [str(file.relative_to(repository)) for file in repository.rglob("*.*")]
    fetched = []

    def download(name, file):
        fetched.append((name, file))
        (tmp_path / "cache/onnx").mkdir(parents=True, exist_ok=True)
        return shutil.copy(repository / file, tmp_path / "cache" / file)

    monkeypatch.setattr(huggingface_hub, "list_repo_files", lambda _: [*names, "model.safetensors"])
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    for part, file in [("", "onnx/model.onnx"), ("/onnx/model_q4.onnx", "onnx/model_q4.onnx")]:
        fetched.clear()
        assert tokens(ringlet.LanguageModel(f"someone/tiny{part}"), "ab", 4) == tiny.greedy(
            folder, [*b"ab"], 4
        )
        assert [each for each in fetched if "model" in each[1]] == [("someone/tiny", file)]


def test_generate_command(folder):
    text = bytes(tiny.greedy(folder, list(PROMPT.encode()), 20)).decode()
    assert command("generate", folder, PROMPT, "--max-tokens", 20) == text + "\n"
    flags = [
        "--chat",
        "--json",
        "--temperature=9",
        "--seed=3",
        "--stop=cc",
        "--stop=e",
        "--threads=1",
    ]
    result = json.loads(command("generate", folder, "-", *flags, given="a=b"))
    settings = {"temperature": 9, "seed": 3, "stop": ["cc", "e"]}
    wanted = ringlet.LanguageModel(folder).generate([user("a=b")], **settings)
    assert (result["text"], result["tokens"]) == ("".join(wanted), wanted.tokens)
    assert "top_p must be" in command("generate", folder, "a", "--top-p", 3, status=2)
    assert "no file or folder" in command("generate", folder / "absent", "a", status=3)


def test_chat_command(folder):
    lines = command("chat", folder, "--max-tokens=6", "--system=s", given="a\nb\n/new\nb\n")
    system = {"role": "system", "content": "s"}
    first, *rest = lines.splitlines()
    talks = [
        [user("a")],
        [user("a"), {"role": "assistant", "content": first}, user("b")],
        [user("b")],
    ]
    wanted = [bytes(tiny.greedy(folder, tiny.tokens_of([system, *each]), 6)) for each in talks]
    assert [first, *rest] == [each.decode() for each in wanted]


def test_importing_needs_only_numpy(folder):
    script = f"""if True:
        import sys
        before = set(sys.modules)
        import ringlet
        packages = {{name.split(".")[0] for name in set(sys.modules) - before}}
        print(sorted(packages - set(sys.stdlib_module_names)))
        sys.modules["tokenizers"] = None
        ringlet.LanguageModel({os.fspath(folder)!r})"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "['numpy', 'ringlet']\n"
    assert "pip install 'ringlet[generate]'" in done.stderr
