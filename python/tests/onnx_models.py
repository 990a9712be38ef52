#!/usr/bin/env python3
"""Holds real ONNX models to onnxruntime. Needs onnxruntime, onnxruntime-genai, onnxscript and transformers.

It downloads the models, and exports those that have no ONNX file, into a folder that it keeps.
"""

import argparse
import functools
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import heapwise as hw
import numpy as np
import onnx
import onnxruntime
from heapwise.onnx import InferenceSession
from huggingface_hub import hf_hub_download, snapshot_download

FOLDER = Path(tempfile.gettempdir()) / "heapwise-onnx-models"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = [1, 4093, 198, 1780, 314, 260, 3575, 282, 4649, 47, 2, 198, 1, 520, 9531, 198]
rng = np.random.default_rng(0)


def reference(path):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def timed(session, feed):
    start = time.perf_counter()
    outputs = session.run(None, feed)
    return outputs, 1e3 * (time.perf_counter() - start)


def error(got, expected):
    """As a share of the expected norm."""
    if got.shape != expected.shape:
        return np.inf
    got, expected = got.astype(np.float64), expected.astype(np.float64)
    return np.linalg.norm(got - expected) / np.linalg.norm(expected)


def compare(device, path, feeds, limit=1e-4):
    """Runs each feed twice in one session, and yields whether it agrees, and a report."""
    ours, theirs = InferenceSession(path, device=device), reference(path)
    for feed in feeds:
        (first, first_ms), (again, again_ms) = timed(ours, feed), timed(ours, feed)
        expected, their_ms = timed(theirs, feed)
        off = max(map(error, first + again, expected * 2))
        plans = f"{len(ours.steps())} steps in {len(ours.plans())} programs"
        times = f"{first_ms:.0f} ms, then {again_ms:.0f}; onnxruntime {their_ms:.0f}"
        yield off <= limit, f"{list(first[0].shape)} is off by {off:.1e}; {plans}; {times}"


def minilm(device, file="model.onnx", limit=1e-4):
    def feed(batch, tokens):
        ids = rng.integers(1000, 20000, (batch, tokens))
        mask = np.arange(tokens) < np.linspace(tokens, 1 + tokens // 2, batch)[:, None]
        return {"input_ids": ids, "attention_mask": mask * 1, "token_type_ids": ids * 0}

    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}")
    return compare(device, path, [feed(1, 1), feed(1, 7), feed(3, 33), feed(8, 128)], limit)


def piper(device):
    def feed(count):
        ids = np.zeros((1, 2 * count + 1), np.int64)
        ids[0, 1::2] = rng.integers(14, 60, count)
        lengths, scales = np.array([ids.size]), np.array([0, 1, 0], np.float32)
        return {"input": ids, "input_lengths": lengths, "scales": scales}

    file = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    return compare(device, hf_hub_download("rhasspy/piper-voices", file), [feed(5), feed(20)], 1e-3)


def kokoro(device):
    """In two parts, on either side of its STFT.

    It takes the phases of bins that hold only rounding errors, so onnxruntime's own waveform moves by up
    to 0.9 of its norm when this seeded style moves by 1e-7. The STFT is of sines of very large phases.
    """
    model = onnx.load(hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"))
    ids = np.array([[0, 50, 83, 54, 156, 57, 135, 16, 65, 156, 87, 158, 54, 46, 0]])
    style = (0.1 * rng.standard_normal((1, 256))).astype(np.float32)
    feed = {"input_ids": ids, "style": style, "speed": np.ones(1, np.float32)}
    [stft] = [node for node in model.graph.node if node.op_type == "STFT"]
    spectra = onnx.helper.make_tensor_value_info(stft.output[0], onnx.TensorProto.FLOAT, None)
    model.graph.output.append(spectra)
    whole = model.SerializeToString()
    wave, own = InferenceSession(whole, device=device).run(None, feed)
    expected, theirs = reference(whole).run(None, feed)
    off = error(own, theirs)
    agrees = off < 1e-2 and wave.shape == expected.shape and np.isfinite(wave).all()
    yield agrees, f"the STFT is off by {off:.1e}, and the waveform by {error(wave, expected):.1e}"

    model.graph.output.pop()
    model.graph.node.remove(stft)
    model.graph.input.append(spectra)
    yield from compare(device, model.SerializeToString(), [{**feed, spectra.name: theirs}])


def exported(device, name, kind, inputs, dynamo=True):
    """A model of transformers, through one of PyTorch's two exporters."""
    path = FOLDER / f"{name.split('/')[1]}-{'dynamo' if dynamo else 'script'}.onnx"
    if not path.exists():
        import torch
        import transformers

        class Logits(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.model = getattr(transformers, kind).from_pretrained(name)
                self.model.config.use_cache = False

            def forward(self, *given):
                return self.model(**dict(zip(inputs, given, strict=True))).logits

        given = tuple(map(torch.from_numpy, inputs.values()))
        torch.onnx.export(Logits().eval(), given, path, dynamo=dynamo, input_names=list(inputs))
    return compare(device, path, [inputs])


def classifier(device, name, dynamo):
    pixels = {"pixel_values": rng.standard_normal((2, 3, 224, 224), np.float32)}
    return exported(device, name, "AutoModelForImageClassification", pixels, dynamo)


def whisper(device):
    inputs = {
        "input_features": rng.standard_normal((1, 80, 3000), np.float32),
        "decoder_input_ids": np.array([[50258, 50259, 50359, 50363]]),
    }
    return exported(device, "openai/whisper-tiny", "WhisperForConditionalGeneration", inputs)


def empty_cache(session, width, capacity):
    caches = [port for port in session.get_inputs() if port.name.startswith("past")]
    dtype = np.float16 if "float16" in caches[0].type else np.float32
    return {own.name: np.zeros((1, own.shape[1], capacity, width), dtype) for own in caches}


def decode_growing(session, prompt, count, width):
    """Greedy tokens and the first logits, with a cache that passes through the host and grows."""
    feed, tokens, first = empty_cache(session, width, 0), list(prompt), None
    names = [port.name.replace("present", "past_key_values") for port in session.get_outputs()]
    for step in range(count):
        feed["input_ids"] = np.array([tokens[-1:] if step else tokens])
        feed["attention_mask"] = np.ones((1, len(tokens)), np.int64)
        feed = dict(zip(names, session.run(None, feed), strict=True))
        logits = feed.pop("logits")
        first = logits if first is None else first
        tokens.append(int(logits[0, -1].argmax()))
    return tokens[len(prompt) :], first


def decode_bound(session, prompt, count, width):
    """The same, with a cache that stays on the device and changes in place."""
    capacity = len(prompt) + count
    feed, tokens, first = empty_cache(session, width, capacity), list(prompt), None
    for step in range(count):
        feed["input_ids"] = [tokens[-1:] if step else tokens]
        feed["attention_mask"] = (np.arange(capacity)[None] < len(tokens)) * 1
        logits, feed = session(feed)["logits"], {}
        first = np.asarray(logits) if first is None else first
        tokens.append(int(hw.argmax(logits[0, -1])))
    return tokens[len(prompt) :], first


def decoder(device, path, width, count=20, limit=0.02, unfused=None):
    expected, logits = decode_growing(reference(unfused or path), PROMPT, count, width)
    for decode, bind in [(decode_bound, "cache"), (decode_growing, None)]:
        session = InferenceSession(path, device=device, bind=bind)
        tokens, own = decode(session, PROMPT, count, width)
        same, off = sum(np.equal(tokens, expected)), error(own, logits)
        report = f"{same} of {count} tokens agree, and the logits are off by {off:.1e}"
        yield same == count and off <= limit, f"{report}; {len(session.steps())} steps; bind={bind}"
        del session


def smollm2(device, precision, provider, limit):
    folder = FOLDER / f"smollm2-{precision}"
    if not (folder / "model.onnx").exists():
        source = snapshot_download(SMOL, allow_patterns=["*.json", "*.safetensors", "*.txt"])
        builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-i", source]
        settings = ["-o", folder, "-p", precision, "-e", provider, "-c", FOLDER / "cache"]
        subprocess.run(builder + settings, check=True, capture_output=True)
    return decoder(device, folder / "model.onnx", 64, limit=limit)


CHECKS = {
    "minilm": minilm,
    # It agrees to 1e-6 until one activation rounds to another byte, which moves all later ones. Either
    # engine's result is 0.18 from that of the f32 model.
    "minilm-int8": functools.partial(minilm, file="model_quantized.onnx", limit=0.18),
    "piper": piper,
    "kokoro": kokoro,
    "resnet": functools.partial(classifier, name="microsoft/resnet-50", dynamo=True),
    "resnet-script": functools.partial(classifier, name="microsoft/resnet-50", dynamo=False),
    "vit": functools.partial(classifier, name="google/vit-base-patch16-224", dynamo=True),
    "vit-script": functools.partial(classifier, name="google/vit-base-patch16-224", dynamo=False),
    "whisper": whisper,
    "smollm2-f16": functools.partial(smollm2, precision="fp16", provider="cuda", limit=0.02),
    # onnxruntime rounds the activations of this one to 8 bits, and heapwise does not.
    "smollm2-int4": functools.partial(smollm2, precision="int4", provider="cpu", limit=0.1),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(CHECKS)}; all by default")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--decoder", help="only this file from onnxruntime-genai's builder")
    parser.add_argument(
        "--unfused",
        help="its export with fuse_qk_norm_gqa=false, which onnxruntime's CPU needs of a Qwen3",
    )
    parser.add_argument("--width", type=int, default=128, help="of that decoder's heads")
    parser.add_argument("--tokens", type=int, default=20, help="that it decodes")
    given = parser.parse_args()
    FOLDER.mkdir(exist_ok=True)
    checks = {name: CHECKS[name] for name in given.names or CHECKS}
    if given.decoder:
        settings = {"path": given.decoder, "width": given.width, "count": given.tokens}
        checks = {given.decoder: functools.partial(decoder, **settings, unfused=given.unfused)}
    failures = 0
    for name, check in checks.items():
        for agrees, report in check(given.device):
            print(f"{'ok  ' if agrees else 'FAIL'} {name}: {report}", flush=True)
            failures += not agrees
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
