"""Sessions, a model's own outputs, and the example that serves them."""

import contextlib
import gc
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import heapwise as hw
import numpy as np
import openai
import pytest
from test_generate import with_files
from test_package import DATA

CASES = json.loads((DATA / "tiny-qwen3.json").read_text())["cases"]


@pytest.fixture(scope="module")
def qwen():
    return hw.Model(DATA / "tiny-qwen3", device="cpu", context=700)


@pytest.fixture(scope="module")
def llama():
    return hw.Model(DATA / "tiny-llama", device="cpu", context=128)


def test_requests_from_threads_get_the_reference(qwen):
    session = qwen.session(batch=3, cache_tokens=128)

    def answer(case):
        return session.submit(case["prompt_tokens"], max_tokens=24, ignore_eos=True).result()

    with ThreadPoolExecutor(6) as pool:
        for case, result in zip(CASES[:3] * 4, pool.map(answer, CASES[:3] * 4), strict=True):
            assert (result.tokens, result.text) == (case["tokens"], None)
            assert result.logprobs == pytest.approx(case["logprobs"], abs=0.002)
            assert result.finish_reason == "max_tokens"
    assert session.stats()["free_blocks"] == session.stats()["blocks"] == 4


def test_a_prefix_is_reused(qwen):
    session, prefix = qwen.session(batch=2), list(range(600))
    first, second = (session.submit([*prefix, end], max_tokens=2).result() for end in (1, 2))
    assert (first.cached_tokens, second.cached_tokens, second.prompt_tokens) == (0, 576, 601)
    assert session.stats()["prefilled_tokens"] == 601 + 25


def test_a_request_streams_stops_and_is_cancelled(llama):
    session = llama.session()
    whole = session.submit("Hi", max_tokens=12, temperature=0, ignore_eos=True, top_logprobs=2)
    tokens = list(whole)
    text = whole.result().text
    assert "".join(token.text for token in tokens) == text and whole.done()
    assert all(token.top_logprobs[0][0] == token.id for token in tokens)
    stopped = session.submit("Hi", temperature=0, ignore_eos=True, stop=text[5:8]).result()
    assert (stopped.text, stopped.finish_reason) == (text[: text.index(text[5:8])], "stop")
    request = session.submit("Hi", ignore_eos=True)
    assert not request.ready(0) and request.token(2) and not request.done()
    request.cancel()
    assert (len(request.result().tokens), request.result().finish_reason) == (3, "cancelled")


def test_a_mask_gives_ids_or_flags_and_its_exception_comes_back(qwen):
    session = qwen.session(batch=2)

    def answer(mask, **settings):
        return session.submit([134], max_tokens=3, mask=mask, **settings).result().tokens

    assert answer(lambda tokens: [len(tokens)]) == [0, 1, 2]
    assert answer(lambda _: np.arange(1000) == 5) == [5] * 3
    assert answer(lambda _: {8, 9}, logit_bias={8: -np.inf}) == [9] * 3
    assert answer(lambda _: None) == CASES[0]["tokens"][:3]
    with pytest.raises(ZeroDivisionError):
        answer(lambda _: 1 // 0)
    for bad, words in [([1000], "below 1000"), ([True], "below 1000"), ([], "no token")]:
        with pytest.raises(ValueError, match=words):
            answer(lambda _, bad=bad: bad)


def test_a_failed_hook_does_not_keep_its_session():
    device = hw.Device("cpu")
    model = hw.Model(DATA / "tiny-qwen3", device=device)
    before = device.memory()["device"]["in_use"]
    with contextlib.suppress(ZeroDivisionError):
        model.session(context=64).submit([1], mask=lambda _: 1 // 0).result()
    gc.collect()
    # A call frees what was dropped while the engine lacked the GIL.
    device.wait()
    gc.collect()
    assert device.memory()["device"]["in_use"] == before


def test_the_queue_and_the_cache_have_limits(qwen):
    session = qwen.session(batch=2, cache_tokens=64, max_queue=1)
    with pytest.raises(ValueError, match="cache_tokens"):
        session.submit([1] * 64)
    requests = [session.submit([1], max_tokens=1) for _ in range(3)]
    with pytest.raises(hw.QueueFullError):
        session.submit([1])
    while session.step():
        pass
    assert all(request.done() for request in requests)
    with pytest.raises(ValueError, match="batch"):
        qwen.session(batch=0)


def test_generate_takes_a_batch(qwen, llama):
    prompts = [case["prompt_tokens"] for case in CASES[:3]]
    assert hw.generate(qwen, prompts, max_tokens=5) == [case["tokens"][:5] for case in CASES[:3]]
    chat, greedy = [{"role": "user", "content": "Ho"}], {"max_tokens": 4, "temperature": 0}
    alone = [hw.generate(llama, prompt, **greedy) for prompt in ("Hi", "Ho")]
    assert hw.generate(llama, ["Hi", chat], **greedy) == alone
    first, second = hw.generate(qwen, [[1], [1]], max_tokens=6, temperature=2, seed=3)
    assert second != first == hw.generate(qwen, [1], max_tokens=6, temperature=2, seed=3)


def test_a_template_gets_tools_and_its_own_arguments(tmp_path):
    template = "{{ tools[0].name if tools }}|{{ enable_thinking }}|{{ add_generation_prompt }}"
    model = with_files(tmp_path, "tiny-llama", {"chat_template.jinja": template})
    turns, tools = [{"role": "user", "content": ""}], [{"name": "add"}]
    assert model.tokenizer.render_chat(turns) == "||True"
    ids = model.tokenizer.encode_chat(turns, tools=tools, enable_thinking=False)
    assert model.tokenizer.decode(ids) == "add|False|True"
    given = {"tools": tools, "template_args": {"enable_thinking": False}}
    assert model.session(batch=1).submit("", max_tokens=1, **given).result().prompt_tokens == len(
        ids
    )
    with pytest.raises(TypeError, match="chat template"):
        hw.generate(model, [1], **given)


def test_the_model_is_open(qwen):
    case = CASES[1]
    ids = case["prompt_tokens"] + case["tokens"][:-1]
    logits = np.asarray(qwen.logits(ids))
    assert logits.shape == (len(ids), qwen.config.vocab_size)
    assert logits[-24:].argmax(1).tolist() == case["tokens"]
    table = np.asarray(hw.load(DATA / "tiny-qwen3", device="cpu")["model.embed_tokens.weight"])
    np.testing.assert_array_equal(qwen.hidden_states(ids, layer=0), table[ids])
    np.testing.assert_allclose(np.asarray(qwen.hidden_states(ids)) @ table.T, logits, atol=1e-3)
    with pytest.raises(IndexError):
        qwen.hidden_states(ids, layer=qwen.config.layers + 1)
    with pytest.raises(FileNotFoundError, match="tokenizer.json"):
        _ = qwen.tokenizer


def test_a_model_is_quantised_and_split_as_it_loads(qwen):
    devices = [hw.Device("cpu", budget=6 << 20), hw.Device("cpu")]
    model = hw.Model(DATA / "tiny-qwen3", device=devices, context=16, quantize="q8_0")
    assert all(device.memory()["device"]["in_use"] > 0 for device in devices)
    error = np.abs(np.asarray(model.logits([1, 2, 3])) - np.asarray(qwen.logits([1, 2, 3]))).max()
    assert 1e-4 < error < 0.5


def test_a_kv_cache_can_be_held_in_8_bits(qwen):
    model = hw.Model(DATA / "tiny-qwen3", device="cpu", context=16, quantize_cache=True)
    sessions = (own.session(batch=1, context=16) for own in (model, qwen))
    packed, plain = (own.submit([1, 2, 3], max_tokens=4).result() for own in sessions)
    assert packed.tokens == plain.tokens
    assert 1e-5 < np.abs(np.subtract(packed.logprobs, plain.logprobs)).max() < 0.05

    rows = hw.asarray(np.random.default_rng(0).normal(size=(1, 3, 1, 32)), device="cpu")
    cache = hw.zeros(rows.shape, dtype=hw.q8_0, device="cpu")
    hw.nn.write_cache(cache, rows, hw.asarray([0], dtype=hw.int32, device="cpu"))
    ours, exact = (np.asarray(hw.nn.attention(rows, own, own)) for own in (cache, rows))
    assert 0 < np.abs(ours - exact).max() < 0.03


def test_paged_attention_and_rows_with_their_own_sampling():
    rng = np.random.default_rng(0)
    q, k, v = (hw.asarray(rng.normal(size=(1, 6, 2, 8)), device="cpu") for _ in range(3))
    pools = [hw.zeros((4, 3, 2, 8), device="cpu") for _ in range(2)]
    slots = hw.asarray([[9, 10, 11, 3, 4, 5]], dtype=hw.int32, device="cpu")
    for pool, rows in zip(pools, (k, v), strict=True):
        hw.nn.write_paged_cache(pool, rows, slots)
    table = hw.asarray([[3, 1]], dtype=hw.int32, device="cpu")
    paged = hw.nn.attention(q, *pools, causal=True, block_table=table)
    np.testing.assert_allclose(paged, hw.nn.attention(q, k, v, causal=True), atol=1e-6)

    logits = hw.asarray(rng.normal(size=(3, 50)), device="cpu")
    counter, rows = hw.zeros(3, dtype=hw.int32, device="cpu"), [{}, {"top_k": 9}, {"seed": 5}]
    mixed = np.asarray(hw.nn.sample(logits, counter, temperature=3, per_row=rows)[0])
    for row, own in enumerate(rows):
        assert mixed[row] == np.asarray(hw.nn.sample(logits, counter, temperature=3, **own)[0])[row]


def test_the_openai_client_streams_from_the_example(llama):
    script = Path(__file__).parents[2] / "examples" / "serve.py"
    command = [sys.executable, script, DATA / "tiny-llama", "--device", "cpu", "--port", "0"]
    turns, settings = [{"role": "user", "content": "Hi"}], {"max_tokens": 9, "temperature": 0}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            address, direct = (
                server.stdout.readline().strip(),
                openai.DefaultHttpxClient(trust_env=False),
            )
            client = openai.OpenAI(base_url=address, api_key="none", http_client=direct)

            def ask(**more):
                return client.chat.completions.create(model="", messages=turns, **settings, **more)

            def streamed(_):
                return [chunk.choices[0] for chunk in ask(stream=True)]

            expected = hw.generate(llama, turns, **settings)
            with ThreadPoolExecutor(3) as pool:
                for chunks in pool.map(streamed, range(3)):
                    assert "".join(chunk.delta.content or "" for chunk in chunks) == expected
                    assert (len(chunks), chunks[-1].finish_reason) == (11, "length")
            whole = ask()
            assert (whole.choices[0].message.content, whole.usage.completion_tokens) == (
                expected,
                9,
            )
            with pytest.raises(openai.BadRequestError, match="top_p"):
                ask(top_p=2)
        finally:
            server.terminate()
