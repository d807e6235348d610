"""The adviser on pretrained models, judged on real inputs that it never saw.

    python benchmarks/adviser.py resnet FOLDER_OF_PICTURES
    python benchmarks/adviser.py distilbert SENTENCES.txt
    python benchmarks/adviser.py gpt2 SENTENCES.txt

The inputs are shuffled with a fixed seed. The adviser gets the first of them, and the rest judge
it. The result is saved and loaded into a fresh model before it is judged and measured again,
beside the original and torch's int8. The text models need transformers, and the pictures Pillow.
"""

import argparse
import math
import random
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from pytest_energy import advise, compare
from pytest_energy.workloads.adviser import load_model, save_model
from pytest_energy.workloads.resnet import resnet18

SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
GPT2 = "openai-community/gpt2"
MEAN, DEVIATION = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])


def picture(path: Path) -> torch.Tensor:
    from PIL import Image, ImageOps

    cut_out = ImageOps.fit(Image.open(path).convert("RGBA"), (224, 224))
    on_white = Image.alpha_composite(Image.new("RGBA", cut_out.size, "white"), cut_out)
    pixels = torch.tensor(np.array(on_white.convert("RGB"))) / 255
    return ((pixels - MEAN) / DEVIATION).permute(2, 0, 1)


def pictures(folder: Path) -> tuple[list[Any], list[Any]]:
    paths = sorted(p for p in folder.rglob("*") if p.suffix.lower() in (".jpg", ".jpeg", ".png"))
    random.Random(0).shuffle(paths)
    batches = list(torch.stack([picture(path) for path in paths[:656]]).contiguous().split(8))
    return batches[:32], batches[32:]


def sentences(path: Path, name: str, given: int, total: int) -> tuple[list[Any], list[Any]]:
    from transformers import AutoTokenizer

    lines = sorted(set(path.read_text(encoding="utf-8").splitlines()) - {""})
    random.Random(0).shuffle(lines)
    tokenizer = AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    batches = [
        tokenizer(
            lines[i : i + 16], padding=True, truncation=True, max_length=32, return_tensors="pt"
        )
        for i in range(0, min(len(lines), total), 16)
    ]
    return batches[: given // 16], batches[given // 16 :]


def distilbert() -> nn.Module:
    from transformers import AutoModelForSequenceClassification

    return AutoModelForSequenceClassification.from_pretrained(SENTIMENT).eval()


def gpt2() -> nn.Module:
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(GPT2).eval()


def perplexity(model: nn.Module, batches: list[Any]) -> float:
    """From the model's own loss, and so by other code than the adviser's."""
    total = count = 0.0
    for batch in batches:
        labels = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
        tokens = int((labels[:, 1:] != -100).sum())
        total, count = total + tokens * float(model(**batch, labels=labels).loss), count + tokens
    return math.exp(total / count)


CASES: dict[str, Any] = {
    "resnet": (resnet18, pictures, {"min_agreement": 0.95}),
    "distilbert": (
        distilbert,
        partial(sentences, name=SENTIMENT, given=512, total=1512),
        {"min_agreement": 0.95},
    ),
    "gpt2": (gpt2, partial(sentences, name=GPT2, given=256, total=512), {}),
}


def call(model: nn.Module, batch: Any) -> torch.Tensor:
    return model(batch) if isinstance(batch, torch.Tensor) else model(**batch).logits


def answers(model: nn.Module, batch: Any) -> torch.Tensor:
    return call(model, batch).argmax(1)


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=CASES)
    parser.add_argument("inputs", type=Path)
    parser.add_argument("--fine-tune", type=int, default=0, metavar="PASSES")
    parser.add_argument("--keep", type=Path, metavar="FILE", help="save the result there")
    options = parser.parse_args()
    build, read, limit = CASES[options.model]
    model, (data, unseen) = build(), read(options.inputs)

    start = time.perf_counter()
    lean, table = advise(model, data[0], data=data, fine_tune=options.fine_tune, **limit)
    print(table, f"advised in {time.perf_counter() - start:.0f} s", sep="\n", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        save_model(lean, path := options.keep or Path(folder, "lean.safetensors"))
        lean = load_model(build(), path)
    if options.model == "gpt2":
        old, new = (perplexity(each, unseen) for each in (model, lean))
        print(f"unseen text: perplexity goes from {old:.1f} to {new:.1f}, {new / old - 1:+.1%}")
    else:
        same = torch.cat([answers(model, batch) == answers(lean, batch) for batch in unseen])
        print(f"unseen inputs: {int(same.sum())} of {len(same)} answers stay the same")
    models = {"original": model, "advised": lean}
    if options.model == "distilbert":
        models["int8 alone"] = torch.ao.quantization.quantize_dynamic(model, {nn.Linear})
    calls = {name: partial(call, each, data[0]) for name, each in models.items()}
    print("measured afresh:", compare(calls, min_time=3, memory=False), sep="\n")
    if options.model == "gpt2":
        prompt = {name: value[:1, :8] for name, value in data[0].items()}
        length = {"min_new_tokens": 16, "max_new_tokens": 16, "pad_token_id": 0}
        calls = {name: partial(m.generate, **prompt, **length) for name, m in models.items()}
        print("one token at a time:", compare(calls, min_time=3, memory=False), sep="\n")


if __name__ == "__main__":
    main()
