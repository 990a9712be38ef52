#!/usr/bin/env python3
"""Loads an adapter of `finetune` with PEFT, and fails unless it gives each completion of the data.

Needs torch, transformers and peft.
"""

import argparse
import json
import sys
from pathlib import Path

import peft
import torch
import transformers


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("adapter")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    given = parser.parse_args()
    tokenizer = transformers.AutoTokenizer.from_pretrained(given.model)
    base = transformers.AutoModelForCausalLM.from_pretrained(given.model, dtype=torch.float32)
    model, agree = peft.PeftModel.from_pretrained(base, given.adapter), True
    for line in map(json.loads, given.data.read_text(encoding="utf-8").splitlines()):
        chat = [{"role": "user", "content": line["prompt"]}]
        ids = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
        tokens = model.generate(**ids, do_sample=False, max_new_tokens=48)[0]
        answer = tokenizer.decode(tokens[ids["input_ids"].shape[1] :], skip_special_tokens=True)
        print(line["prompt"], answer)
        agree &= answer == line["completion"]
    return 0 if agree else 1


if __name__ == "__main__":
    sys.exit(main())
