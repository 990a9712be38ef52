#!/usr/bin/env python3
"""Holds published models on the PyTorch device to the CPU, eager and compiled, with no fallback.

It downloads about 2.5 GB. Needs transformers, diffusers, timm and peft.
"""

import argparse
import copy
import os
import sys
import tempfile
import time

import diffusers
import heapwise.torch
import peft
import torch
import transformers as tf

#: Of the largest element of the CPU's result.
TOLERANCE = 1e-3
TEXT = "The capital of France is Paris, and the capital of Japan is"


def text(name):
    return dict(tf.AutoTokenizer.from_pretrained(name)([TEXT], return_tensors="pt"))


def picture(side=224):
    return {"pixel_values": torch.randn(1, 3, side, side)}


def generating(kind, name, inputs):
    def run(model, **inputs):
        settings = {"do_sample": False, "output_logits": True, "return_dict_in_generate": True}
        return torch.stack(
            model.generate(**inputs, max_new_tokens=6, min_new_tokens=6, **settings).logits
        )

    return kind.from_pretrained(name, dtype=torch.float32), inputs(name), run


def forward(kind, name, inputs):
    return kind.from_pretrained(name), inputs(name), lambda model, **inputs: model(**inputs)[0]


def unet():
    model = diffusers.UNet2DConditionModel(
        sample_size=16,
        block_out_channels=(32, 64),
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        cross_attention_dim=48,
    )
    inputs = {
        "sample": torch.randn(2, 4, 16, 16),
        "timestep": torch.tensor([10, 700]),
        "encoder_hidden_states": torch.randn(2, 7, 48),
    }
    return model, inputs, lambda model, **inputs: model(**inputs).sample


def vae():
    model = diffusers.AutoencoderKL(
        block_out_channels=(32, 64),
        down_block_types=("DownEncoderBlock2D",) * 2,
        up_block_types=("UpDecoderBlock2D",) * 2,
    )
    return (
        model,
        {"sample": torch.randn(1, 3, 32, 32)},
        lambda model, **inputs: model(**inputs).sample,
    )


MODELS = {
    "bert": lambda: forward(tf.AutoModel, "google-bert/bert-base-uncased", text),
    "gpt2": lambda: generating(tf.AutoModelForCausalLM, "openai-community/gpt2", text),
    "smollm2": lambda: generating(
        tf.AutoModelForCausalLM, "HuggingFaceTB/SmolLM2-135M-Instruct", text
    ),
    "t5": lambda: generating(tf.AutoModelForSeq2SeqLM, "google/flan-t5-small", text),
    "whisper": lambda: forward(
        tf.WhisperForConditionalGeneration,
        "openai/whisper-tiny",
        lambda _: {
            "input_features": torch.randn(1, 80, 3000),
            "decoder_input_ids": torch.tensor([[50258, 50259, 50359]]),
        },
    ),
    "vit": lambda: forward(
        tf.AutoModelForImageClassification, "google/vit-base-patch16-224", lambda _: picture()
    ),
    "dinov2": lambda: forward(tf.AutoModel, "facebook/dinov2-small", lambda _: picture()),
    "detr": lambda: forward(
        tf.AutoModelForObjectDetection, "facebook/detr-resnet-50", lambda _: picture()
    ),
    "resnet": lambda: forward(
        tf.AutoModelForImageClassification, "microsoft/resnet-50", lambda _: picture()
    ),
    "unet": unet,
    "vae": vae,
}


def report(label, actual, expected, start, tolerance=TOLERANCE):
    error = float((actual.cpu() - expected).abs().max() / expected.abs().max())
    print(f"{label}: off by {error:.1e}, in {time.perf_counter() - start:.1f} s", flush=True)
    return error <= tolerance


@torch.no_grad()
def infer(name):
    model, inputs, run = MODELS[name]()
    expected = run(model.eval(), **inputs)
    model, inputs = model.to("heapwise"), {key: x.to("heapwise") for key, x in inputs.items()}
    start = time.perf_counter()
    agrees = report(f"{name}, eager", run(model, **inputs), expected, start)
    torch.compiler.reset()
    model.forward, start = torch.compile(model.forward, backend="heapwise"), time.perf_counter()
    return report(f"{name}, compiled", run(model, **inputs), expected, start) and agrees


def trainer_losses(model, rows, device, steps):
    os.environ["ACCELERATE_TORCH_DEVICE"] = device
    with tempfile.TemporaryDirectory() as folder:
        arguments = tf.TrainingArguments(
            folder,
            max_steps=steps,
            per_device_train_batch_size=2,
            learning_rate=1e-3,
            logging_steps=1,
            disable_tqdm=True,
        )
        trainer = tf.Trainer(model, arguments, train_dataset=rows)
        trainer.remove_callback(tf.PrinterCallback)
        trainer.train()
    assert next(model.parameters()).device.type == device
    return torch.tensor([own["loss"] for own in trainer.state.log_history if "loss" in own])


def train(name):
    """`lora` is 20 steps of an adapter, and `full` 3 steps of every weight."""
    repository = "openai-community/gpt2"
    model = tf.AutoModelForCausalLM.from_pretrained(
        repository, attn_pdrop=0, embd_pdrop=0, resid_pdrop=0
    )
    if name == "lora":
        model = peft.get_peft_model(
            model, peft.LoraConfig(task_type="CAUSAL_LM", fan_in_fan_out=True)
        )
    ids = text(repository)["input_ids"][0]
    rows = [{"input_ids": ids.roll(shift), "labels": ids.roll(shift)} for shift in range(8)]
    steps = 20 if name == "lora" else 3
    expected, start = trainer_losses(copy.deepcopy(model), rows, "cpu", steps), time.perf_counter()
    label = f"{name}, from {expected[0]:.2f} to {expected[-1]:.2f}"
    return report(label, trainer_losses(model, rows, "heapwise", steps), expected, start)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", help="cpu, cuda, vulkan or wgpu")
    parser.add_argument("names", nargs="*", help=f"of {', '.join(MODELS)}, lora and full")
    given = parser.parse_args()
    tf.logging.set_verbosity_error()
    tf.logging.disable_progress_bar()
    heapwise.torch.set_device(given.device)
    heapwise.torch.allow_fallbacks(False)
    outcomes = []
    for name in given.names or [*MODELS, "lora"]:
        torch.manual_seed(0)
        outcomes.append(infer(name) if name in MODELS else train(name))
    print(torch.heapwise.memory_stats())
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
