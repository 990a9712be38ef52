"""What transformers computes for a prompt, in the form that the tests read."""

from typing import Any

import torch
import transformers

MADE_WITH = f"transformers {transformers.__version__}, torch {torch.__version__}, f32, greedy"


def continue_greedily(model: Any, prompt: list[int]) -> dict[str, Any]:
    tokens, logprobs, margins = list(prompt), [], []
    for _ in range(12):
        logits = model(torch.tensor([tokens]), use_cache=False).logits[0, -1].detach()
        (best, second), (token, _) = (part.tolist() for part in logits.log_softmax(-1).topk(2))
        tokens.append(token)
        logprobs.append(round(best, 5))
        margins.append(round(best - second, 5))
    new = tokens[len(prompt) :]
    return {"prompt_tokens": prompt, "tokens": new, "logprobs": logprobs, "margins": margins}
