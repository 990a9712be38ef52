"""Drives the built pages in headless Chromium, on its software WebGPU adapter."""

import json
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import tokenizers
from playwright.sync_api import expect, sync_playwright

ROOT = Path(__file__).parents[2]
DATA = "/models/tests/data"
FLAGS = [
    "--enable-unsafe-webgpu",
    "--use-webgpu-adapter=swiftshader",
    "--enable-unsafe-swiftshader",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
]


@pytest.fixture(scope="module")
def page():
    handler = partial(SimpleHTTPRequestHandler, directory=ROOT)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server, sync_playwright() as playwright:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        chromium = shutil.which("chromium")
        assert chromium, "install chromium"
        page = playwright.chromium.launch(executable_path=chromium, args=FLAGS).new_page()
        page.goto(f"http://127.0.0.1:{server.server_port}/target/page/")
        yield page
        server.shutdown()


def ask(page, model, prompt, tokens, portable=True):
    for name, value in [("model", f"{DATA}/{model}"), ("prompt", prompt), ("tokens", tokens)]:
        page.fill(f"[name={name}]", str(value))
    page.set_checked("[name=portable]", portable)
    page.click("button")
    expect(page.locator("button")).to_be_enabled(timeout=300_000)
    return page.text_content("#status"), page.text_content("#answer")


def cases(model):
    return json.loads((ROOT / DATA[1:] / f"{model}.json").read_text())["cases"]


@pytest.mark.parametrize("portable", [True, False])
def test_the_page_gives_the_reference_tokens(page, portable):
    for case in cases("tiny-qwen3")[1:3]:
        prompt = ", ".join(map(str, case["prompt_tokens"]))
        status, answer = ask(page, "tiny-qwen3", prompt, len(case["tokens"]), portable)
        assert status.startswith("Done") and ("128 MiB" in status or not portable), status
        assert list(map(int, answer.split())) == case["tokens"]
    assert page.get_attribute("progress", "value") == "1"
    page.screenshot(path=ROOT / "target/page.png")


def test_a_sharded_chat_model_streams_text(page):
    case = cases("tiny-llama")[0]
    status, answer = ask(page, "tiny-llama", case["prompt"], 3)
    tokenizer = tokenizers.Tokenizer.from_file(str(ROOT / DATA[1:] / "tiny-llama/tokenizer.json"))
    assert answer == tokenizer.decode(case["tokens"][:3]), status


@pytest.fixture
def onnx_page(page):
    own = page.context.browser.new_page()
    own.goto(f"{page.url}onnx.html")
    yield own
    own.close()


def rank(page, model, tokenizer, question, sentences):
    fields = {"model": model, "tokenizer": tokenizer, "question": question}
    for name, value in {**fields, "sentences": "\n".join(sentences)}.items():
        page.fill(f"[name={name}]", value)
    page.click("button")
    expect(page.locator("button")).to_be_enabled(timeout=300_000)
    cells = page.locator("td").all_text_contents()
    return page.text_content("#status"), dict(zip(cells[1::2], map(float, cells[::2]), strict=True))


def test_an_onnx_model_ranks_sentences_as_onnxruntime_does(onnx_page):
    model, tokenizer = "/onnx/tests/data/encoder.onnx", f"{DATA}/tiny-llama/tokenizer.json"
    session = onnxruntime.InferenceSession(ROOT / model[1:])
    encode = tokenizers.Tokenizer.from_file(str(ROOT / tokenizer[1:])).encode

    def embed(text):
        ids = np.array([encode(text).ids])
        total = session.run(None, {"input_ids": ids, "attention_mask": ids * 0 + 1})[0][0].sum(0)
        return total / np.linalg.norm(total)

    for sentences in (["<b>No</b>", "It is a long way to the sea from here", "The way"], ["Sea"]):
        status, scores = rank(onnx_page, model, tokenizer, "Which way?", sentences)
        expected = {own: embed(own) @ embed("Which way?") for own in sentences}
        assert scores == pytest.approx(expected, abs=2e-4), status
        assert list(scores) == sorted(sentences, key=expected.get, reverse=True)
    assert "invalid ONNX model" in rank(onnx_page, tokenizer, tokenizer, "?", ["!"])[0]


def test_an_error_is_shown_as_text(page):
    status, _ = ask(page, "<b>absent</b>", "1", 1)
    assert "<b>absent</b>/config.json: status 404" in status
    assert "token ids" in ask(page, "tiny-qwen3", "words", 1)[0]
