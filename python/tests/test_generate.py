"""How `generate` draws tokens, and what its template sees."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import heapwise as hw
import pytest
from test_package import DATA


def with_files(tmp_path, name, files):
    shutil.copytree(DATA / name, tmp_path, dirs_exist_ok=True)
    for file, text in files.items():
        (tmp_path / file).write_text(text)
    return hw.Model(tmp_path, device="cpu")


def test_a_seed_has_64_bits():
    model = hw.Model(DATA / "tiny-qwen3", device="cpu")
    seeds = [0, 2**32, 2**40, 2**64 - 1, 2**40]
    answers = [tuple(hw.generate(model, [1], max_tokens=8, temperature=2, seed=n)) for n in seeds]
    assert len(set(answers)) == 4 and answers[2] == answers[4]


def test_later_calls_compile_nothing_and_answer_as_a_fresh_model_does():
    own = hw.Device("cpu")
    model = hw.Model(DATA / "tiny-qwen3", device=own, context=16)

    def answer(model, prompt, seed, max_tokens=6):
        options = {"temperature": 2, "ignore_eos": True}
        return hw.generate(model, prompt, max_tokens=max_tokens, seed=seed, **options)

    def plans_of(*request):
        before = own.counters()["plans_prepared"]
        fresh = hw.Model(DATA / "tiny-qwen3", device="cpu")
        assert answer(model, *request) == answer(fresh, *request)
        return own.counters()["plans_prepared"] - before

    assert plans_of([1, 2, 3], 1) > 0
    plans_of([1, 2, 3], 2)
    assert plans_of([4, 5, 6], 3) == plans_of([7, 8, 9], 4, 13) == 0
    # Past the planned context, it grows to the next power of two.
    assert plans_of([4, 5, 6], 5, 14) > 0
    plans_of([4, 5, 6], 5, 14)
    assert plans_of([4, 5, 6], 6, 29) == plans_of([1, 2, 3], 7) == 0


def test_calls_may_overlap_or_stop_early():
    model = hw.Model(DATA / "tiny-qwen3", device="cpu")

    def answer(seed, stream=None):
        return hw.generate(model, [1], max_tokens=6, temperature=2, seed=seed, stream=stream)

    expected, inner = [answer(seed) for seed in range(8)], []
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(answer, range(8))) == expected
    assert answer(0, lambda _: inner.append(answer(1))) == expected[0]
    assert inner == [expected[1]] * len(expected[0])
    with pytest.raises(ZeroDivisionError):
        answer(2, lambda _: 1 // 0)
    assert answer(3) == expected[3]


def test_penalties_come_from_keywords_or_the_model(tmp_path):
    settings = json.dumps({"repetition_penalty": 100})
    model = with_files(tmp_path, "tiny-qwen3", {"generation_config.json": settings})

    def distinct(**choices):
        return len(set(hw.generate(model, [134], max_tokens=12, **choices)))

    assert distinct() == 12
    assert distinct(repetition_penalty=1) == distinct(ignore_model_sampling=True) < 12
    for penalty in ("presence_penalty", "frequency_penalty"):
        assert distinct(repetition_penalty=1, **{penalty: 100}) == 12
    assert distinct(repetition_penalty=1, min_p=1, temperature=9) == distinct(repetition_penalty=1)


def test_a_setting_that_we_lack_is_refused(tmp_path):
    settings = json.dumps({"no_repeat_ngram_size": 2})
    model = with_files(tmp_path, "tiny-qwen3", {"generation_config.json": settings})
    with pytest.raises(ValueError, match=r"no_repeat_ngram_size.*ignore_model_sampling"):
        hw.generate(model, [1])
    assert len(hw.generate(model, [1], max_tokens=2, ignore_model_sampling=True)) == 2


def test_the_template_sees_the_whole_turn(tmp_path):
    template = "{{ raise_exception(messages[0].tool_calls[0].function.name) }}"
    model = with_files(tmp_path, "tiny-llama", {"chat_template.jinja": template})
    turn = {"role": "assistant", "content": None, "tool_calls": [{"function": {"name": "weather"}}]}
    with pytest.raises(ValueError, match="weather"):
        hw.generate(model, [turn])
