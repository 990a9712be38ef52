#!/usr/bin/env python3
"""Makes data/tokenizer-cases.json: changes to tiny-llama's files, and what transformers then gives.

Needs transformers and jinja2.
"""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import transformers
from tokenizers import pre_tokenizers
from transformers.models.qwen2.tokenization_qwen2 import PRETOKENIZE_REGEX as QWEN2

Json = dict[str, Any]

DATA = Path(__file__).parents[1] / "data"
TEXTS = ["the cat<s>the <x> cat</s> sat", " a<y>b <|endoftext|>t<z> <x>the , a n't ."]

BYTES = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
PREPEND = {"type": "Prepend", "prepend": "▁"}
REPLACE = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
WORDS = {"type": "Split", "pattern": {"Regex": QWEN2}, "behavior": "Isolated", "invert": False}
MERGES = [["Ġ", "t"], ["h", "e"], ["Ġt", "he"], ["a", "t"]]
LETTERS = [letter for letter in sorted(pre_tokenizers.ByteLevel.alphabet()) if letter < "Ģ"]
PIECES = ["<unk>", "<s>", "</s>", *LETTERS, *("".join(merge) for merge in MERGES)]
BYTE_LEVEL: Json = {
    "model": {"type": "BPE", "vocab": {p: i for i, p in enumerate(PIECES)}, "merges": MERGES},
    "pre_tokenizer": BYTES,
    "post_processor": BYTES,
    "decoder": BYTES,
}
UNIGRAM = [[piece, -1.0] for piece in ["<unk>", "<s>", "</s>", *"▁thecasbn,.'"]]
# The keys that each replaces in tiny-llama's tokenizer.json.
TOKENIZERS: dict[str, Json] = {
    "metaspace": {},
    "prepend": {
        "normalizer": {"type": "Sequence", "normalizers": [PREPEND, REPLACE]},
        "pre_tokenizer": None,
    },
    "bytes": BYTE_LEVEL,
    "words": BYTE_LEVEL
    | {
        "pre_tokenizer": {
            "type": "Sequence",
            "pretokenizers": [WORDS, BYTES | {"use_regex": False}],
        }
    },
    "unigram": {"model": {"type": "Unigram", "unk_id": 0, "vocab": UNIGRAM}},
}


def token(content: str, **flags: bool) -> Json:
    names = ["lstrip", "rstrip", "single_word", "normalized", "special"]
    return {"content": content} | dict.fromkeys(names, False) | flags


def case(
    name: str,
    tokenizer: str = "metaspace",
    *,
    model: str = "llama",
    files: Json | None = None,
    **settings: Any,
) -> Json:
    config = {"model_type": model, "architectures": []}
    files = {"config.json": config, "tokenizer_config.json": settings} | (files or {})
    return {"name": name, "tokenizer": tokenizer, "files": files}


LLAMA: dict[str, Any] = {"tokenizer_class": "LlamaTokenizer"}
NAMES: dict[str, Any] = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
X, Y = token("<x>", special=True), token("<y>")
MAP = {"special_tokens_map.json": {"bos_token": "<z>", "additional_special_tokens": ["<x>"]}}
ADDED = {"added_tokens.json": {"<y>": 301, "<x>": 300}}
CASES = [
    case("no settings"),
    case("listed", added_tokens_decoder={"301": Y, "300": X}),
    case("listed after a gap", added_tokens_decoder={"1000": Y, "999": X}),
    case("listed with flags", added_tokens_decoder={"300": token("<x>", lstrip=True, rstrip=True)}),
    case("listed again", added_tokens_decoder={"2": token("</s>", rstrip=True)}),
    case("listed and named", added_tokens_decoder={"300": Y}, pad_token="<y>"),
    case("listed and extra", added_tokens_decoder={"300": Y}, extra_special_tokens=["<y>"]),
    case("listed, llama", added_tokens_decoder={"300": X, "301": Y}, **LLAMA),
    case(
        "listed as plain, llama", added_tokens_decoder={"1": token("<s>")}, bos_token=None, **LLAMA
    ),
    case("additional", additional_special_tokens=["<y>", "<x>"]),
    case("extra", extra_special_tokens=["<y>"], additional_special_tokens=["<x>"]),
    case(
        "extra by name", extra_special_tokens={"a_token": "<y>"}, additional_special_tokens=["<x>"]
    ),
    case("no extra", extra_special_tokens={}, additional_special_tokens=["<x>"]),
    case("named", a_token="<z>", pad_token="<x>", eos_token="<y>"),
    case("named with flags", pad_token={"__type": "AddedToken"} | token("<x>", lstrip=True)),
    case("named in the vocabulary", pad_token="at"),
    case("map", files=MAP, **NAMES),
    case("map with flags", files={"special_tokens_map.json": {"pad_token": X | {"rstrip": True}}}),
    case("map and added", files=MAP | ADDED),
    case("added", files=ADDED, additional_special_tokens=["<x>"]),
    case("older files, and listed", files=MAP | ADDED, added_tokens_decoder={}, **NAMES),
    case("split", split_special_tokens=True, added_tokens_decoder={"300": Y}, **NAMES),
    case("llama", "prepend", **LLAMA),
    case("not legacy", "prepend", legacy=False, tokenizer_class="LlamaTokenizerFast"),
    case("legacy", legacy=True, **LLAMA),
    case("no prefix", "prepend", add_prefix_space=False, **LLAMA),
    case("null prefix", add_prefix_space=None, legacy=None, **LLAMA),
    case("class in the config", "prepend", files={"config.json": LLAMA}),
    case("code llama", "prepend", tokenizer_class="CodeLlamaTokenizer", legacy=True),
    case("generic", "prepend", tokenizer_class="TokenizersBackend", add_prefix_space=False),
    case("mistral", "prepend", model="mistral", legacy=False, add_prefix_space=False, **LLAMA),
    case("ends", add_bos_token=False, add_eos_token=True, **LLAMA),
    case("llama of bytes", "bytes", legacy=True, add_bos_token=True, **LLAMA),
    case("gpt2", "bytes", tokenizer_class="GPT2Tokenizer"),
    case("gpt2, prefix", "bytes", tokenizer_class="GPT2TokenizerFast", add_prefix_space=True),
    case("qwen2", "words", model="qwen2", **LLAMA),
    case("qwen3", "words", model="qwen3", files=ADDED, a_token="<y>"),
    case("qwen3, generic", "words", model="qwen3", tokenizer_class="PreTrainedTokenizerFast"),
    case("qwen2, prefix", "words", model="qwen2", add_prefix_space=True),
    case("clean up, bpe", clean_up_tokenization_spaces=True),
    case("clean up, unigram", "unigram", clean_up_tokenization_spaces=True),
]


def outputs(case: Json) -> Json:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for file in ["config.json", "tokenizer.json"]:
            shutil.copy(DATA / "tiny-llama" / file, folder)
        for file, keys in (
            case["files"] | {"tokenizer.json": TOKENIZERS[case["tokenizer"]]}
        ).items():
            path = folder / file
            saved = json.loads(path.read_bytes()) if path.exists() else {}
            path.write_text(json.dumps(saved | keys), encoding="utf-8")
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    ids = [tokenizer.encode(text) for text in TEXTS]
    names = "{{ bos_token }},{{ eos_token }},{{ unk_token }},{{ pad_token }},{{ a_token }}"
    turns = [{"role": "user", "content": ""}]
    return {
        "ids": ids,
        "decoded": [tokenizer.decode(row, skip_special_tokens=True) for row in ids],
        "template": names,
        "rendered": tokenizer.apply_chat_template(turns, chat_template=names, tokenize=False),
    }


def main() -> None:
    expected = {
        "made_with": f"transformers {transformers.__version__}",
        "texts": TEXTS,
        "tokenizers": TOKENIZERS,
        "cases": [case | outputs(case) for case in CASES],
    }
    text = json.dumps(expected, ensure_ascii=False, separators=(",", ":"))
    (DATA / "tokenizer-cases.json").write_text(text + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
