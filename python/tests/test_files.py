"""Saving and loading files of weights."""

import json
import stat
import sys
from pathlib import Path

import heapwise as hw
import pytest

DATA = Path(__file__).parents[2] / "models/tests/data"


def ones() -> dict[str, hw.Tensor]:
    return {"x": hw.ones((2,), device="cpu")}


def test_metadata_comes_back(tmp_path: Path) -> None:
    path, metadata = tmp_path / "model.safetensors", {"format": "pt", 'é"': "1\n2"}
    hw.save(path, ones(), metadata=metadata)
    data = path.read_bytes()
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    assert header["__metadata__"] == hw.metadata(path) == hw.metadata(tmp_path) == metadata
    assert list(hw.load(path, device="cpu")) == ["x"]
    hw.save(path, ones())
    assert hw.metadata(path) == {}


def test_metadata_must_be_text(tmp_path: Path) -> None:
    with pytest.raises(TypeError, match="'step'"):
        hw.save(tmp_path / "x", ones(), metadata={"step": 3})
    assert list(tmp_path.iterdir()) == []


def test_metadata_of_models() -> None:
    assert hw.metadata(DATA / "tiny-llama") == {"format": "pt"}
    gguf = hw.metadata(DATA / "tiny-bpe.gguf")
    assert gguf["tokenizer.ggml.model"] == "gpt2"
    assert isinstance(gguf["tokenizer.ggml.tokens"], list)


@pytest.mark.skipif(sys.platform == "win32", reason="needs modes and symlinks")
def test_saving_keeps_the_mode_and_the_link(tmp_path: Path) -> None:
    file, link = tmp_path / "file", tmp_path / "link"
    file.touch(0o600)
    link.symlink_to("file")
    hw.save(link, ones())
    assert link.is_symlink()
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert list(hw.load(file, device="cpu")) == ["x"]
