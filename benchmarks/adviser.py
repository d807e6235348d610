"""The adviser on pretrained models, judged on real inputs that it never saw.

    python benchmarks/adviser.py resnet FOLDER_OF_PICTURES
    python benchmarks/adviser.py distilbert SENTENCES.txt

The inputs are shuffled with a fixed seed. The adviser gets the first of them, and the rest judge
it. The result is saved and loaded into a fresh model before it is judged and measured again.
DistilBERT needs transformers, and the pictures need Pillow.
"""

import argparse
import random
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from pytest_energy import advise, compare
from pytest_energy.workloads.adviser import load_model, save_model
from pytest_energy.workloads.resnet import resnet18

SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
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


def sentences(path: Path) -> tuple[list[Any], list[Any]]:
    from transformers import AutoTokenizer

    lines = sorted(set(path.read_text(encoding="utf-8").splitlines()) - {""})
    random.Random(0).shuffle(lines)
    tokenizer = AutoTokenizer.from_pretrained(SENTIMENT)
    batches = [
        tokenizer(
            lines[i : i + 16], padding=True, truncation=True, max_length=32, return_tensors="pt"
        )
        for i in range(0, min(len(lines), 1512), 16)
    ]
    return batches[:32], batches[32:]


def distilbert() -> nn.Module:
    from transformers import AutoModelForSequenceClassification

    return AutoModelForSequenceClassification.from_pretrained(SENTIMENT).eval()


def answers(model: nn.Module, batch: Any) -> torch.Tensor:
    scores = model(batch) if isinstance(batch, torch.Tensor) else model(**batch).logits
    return scores.argmax(1)


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=["resnet", "distilbert"])
    parser.add_argument("inputs", type=Path)
    parser.add_argument("--fine-tune", type=int, default=0, metavar="PASSES")
    parser.add_argument("--keep", type=Path, metavar="FILE", help="save the result there")
    options = parser.parse_args()
    build, read = (resnet18, pictures) if options.model == "resnet" else (distilbert, sentences)
    model, (data, unseen) = build(), read(options.inputs)

    start = time.perf_counter()
    lean, table = advise(model, data[0], data=data, min_agreement=0.95, fine_tune=options.fine_tune)
    print(table, f"advised in {time.perf_counter() - start:.0f} s", sep="\n", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        save_model(lean, path := options.keep or Path(folder, "lean.safetensors"))
        lean = load_model(build(), path)
    same = torch.cat([answers(model, batch) == answers(lean, batch) for batch in unseen])
    print(f"unseen inputs: {int(same.sum())} of {len(same)} answers stay the same")
    calls = {"original": lambda: answers(model, data[0]), "advised": lambda: answers(lean, data[0])}
    print(f"measured afresh: {compare(calls, min_time=3, memory=False).ratio('advised')}")


if __name__ == "__main__":
    main()
