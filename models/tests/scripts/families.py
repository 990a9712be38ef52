#!/usr/bin/env python3
"""Makes data/families: a tiny model of each family, its GGUF file, and its outputs.

    families.py LLAMA_CPP_FOLDER [NAME ...]

llama.cpp's own converter writes the GGUF files. Needs what it needs, and transformers.
"""

import importlib
import json
import random
import sys
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import transformers
from greedy import MADE_WITH, continue_greedily

FOLDER = Path(__file__).parents[1] / "data" / "families"
VOCABULARY = 64
COMMON = {
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "vocab_size": VOCABULARY,
    "tie_word_embeddings": False,
    **dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id")),
}
WINDOWS = {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 6}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
HYBRID = {
    "layer_types": ["linear_attention", "full_attention"],
    "head_dim": 16,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}
GEMMA4 = {"global_head_dim": 16, "final_logit_softcapping": 3.0, "tie_word_embeddings": True}
MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "qwen3-moe": ("qwen3_moe", EXPERTS | {"norm_topk_prob": True}),
    "qwen3_5": ("qwen3_5_text", HYBRID),
    "qwen3_5-moe": ("qwen3_5_moe_text", HYBRID | EXPERTS | {"shared_expert_intermediate_size": 16}),
    "gpt-oss": ("gpt_oss", WINDOWS | {"num_local_experts": 4, "num_experts_per_tok": 2}),
    # A GGUF file records neither which layers slide nor the scalar, so they are the usual ones.
    "gemma3": (
        "gemma3_text",
        {
            "num_hidden_layers": 6,
            "intermediate_size": 8,
            "sliding_window": 6,
            "query_pre_attn_scalar": 8,
        },
    ),
    "gemma4": (
        "gemma4_text",
        GEMMA4
        | {
            "num_hidden_layers": 4,
            "intermediate_size": 8,
            "layer_types": ["sliding_attention", "full_attention"] * 2,
            "sliding_window": 6,
            "num_kv_shared_layers": 2,
            "use_double_wide_mlp": True,
            "vocab_size_per_layer_input": VOCABULARY,
            "hidden_size_per_layer_input": 8,
        },
    ),
    "gemma4-moe": (
        "gemma4_text",
        GEMMA4
        | WINDOWS
        | {
            "enable_moe_block": True,
            "num_experts": 4,
            "top_k_experts": 2,
            "moe_intermediate_size": 16,
            "attention_k_eq_v": True,
            "num_global_key_value_heads": 1,
            "hidden_size_per_layer_input": 0,
        },
    ),
    "phi3": (
        "phi3",
        {
            "partial_rotary_factor": 0.75,
            "max_position_embeddings": 256,
            "original_max_position_embeddings": 2,
            "rope_parameters": {
                "rope_type": "longrope",
                "short_factor": [1.0, 1.25, 1.5],
                "long_factor": [1.5, 4.0, 16.0],
            },
        },
    ),
}
MODELS["gpt-oss-mxfp4"] = MODELS["gpt-oss"]
MODELS["qwen3-moe-fp8"] = (
    "qwen3_moe",
    {
        "num_hidden_layers": 1,
        "num_experts": 2,
        "num_experts_per_tok": 1,
        "moe_intermediate_size": 256,
    },
)


def make_model(model_type: str, settings: dict[str, Any]) -> Any:
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **COMMON | settings)
    model = transformers.AutoModelForCausalLM.from_config(config)
    # The default initialisation repeats one token for ever, which would hide most faults.
    for name, weight in model.named_parameters():
        if weight.ndim >= 2:
            weight.data.normal_(0, 1.5 * weight.shape[-1] ** -0.5)
        else:
            weight.data.normal_(0 if name.endswith("bias") else 1, 0.2)
    return model.to(torch.bfloat16)


def quantize(folder: Path, method: str) -> None:
    """Replaces matrices with random codes and scales, as a checkpoint of that method holds them."""
    tensors = safetensors.torch.load_file(folder / "model.safetensors")
    for name, weight in list(tensors.items()):
        if method == "mxfp4" and name.endswith(("gate_up_proj", "down_proj")):
            experts, columns, rows = tensors.pop(name).shape
            shape = (experts, rows, columns // 32)
            tensors[f"{name}_blocks"] = torch.randint(256, (*shape, 16), dtype=torch.uint8)
            tensors[f"{name}_scales"] = torch.randint(122, 125, shape, dtype=torch.uint8)
        elif method == "fp8" and weight.ndim == 2 and weight.shape[1] % 128 == 0:
            bands = ((len(weight) + 127) // 128, weight.shape[1] // 128)
            tensors[name] = (weight * 64).to(torch.float8_e4m3fn)
            tensors[f"{name}_scale_inv"] = 2.0 ** torch.randint(-7, -4, bands)
    safetensors.torch.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    config = json.loads((folder / "config.json").read_text())
    config["quantization_config"] = {"quant_method": method}
    if method == "fp8":
        config["quantization_config"]["weight_block_size"] = [128, 128]
    (folder / "config.json").write_text(json.dumps(config, indent=2))


def convert(folder: Path) -> None:
    conversion, gguf = map(importlib.import_module, ("conversion", "gguf"))
    architecture = json.loads((folder / "config.json").read_text())["architectures"][0]
    converter = conversion.get_model_class(architecture)
    converter.no_mtp = True
    # The models have no tokenizer, but Gemma's converter counts its tokens.
    converter.set_vocab = converter._set_vocab_none
    tokenizer = folder / "tokenizer.json"
    tokenizer.write_text(json.dumps({"model": {"vocab": [0] * VOCABULARY}, "added_tokens": []}))
    with torch.inference_mode():
        converter(folder, gguf.LlamaFileType.MOSTLY_BF16, folder.with_suffix(".gguf")).write()
    tokenizer.unlink()


def main() -> None:
    sys.path[:0] = [sys.argv[1], f"{sys.argv[1]}/gguf-py"]
    for name in sys.argv[2:] or MODELS:
        folder = FOLDER / name
        make_model(*MODELS[name]).save_pretrained(folder)
        (folder / "generation_config.json").unlink()
        if name.endswith(("-mxfp4", "-fp8")):
            quantize(folder, name.split("-")[-1])
        # With no GPU, it makes floats of quantised weights.
        model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        model = model.float()
        prompts = [random.Random(n).choices(range(VOCABULARY), k=n) for n in (3, 9, 33)]
        cases = [continue_greedily(model, prompt) for prompt in prompts]
        folder.with_suffix(".json").write_text(json.dumps({"made_with": MADE_WITH, "cases": cases}))
        # GGUF has no FP8.
        if not name.endswith("-fp8"):
            convert(folder)


if __name__ == "__main__":
    main()
