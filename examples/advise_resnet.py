"""The adviser on pretrained ResNet-18, judged on photographs that it did not choose with.

    python examples/advise_resnet.py FOLDER_OF_PHOTOGRAPHS [MAX_ERROR]

Every second photograph is kept back. Each of those gives four crops.
"""

import sys
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from pytest_energy import advise, compare
from pytest_energy.workloads.resnet import resnet18

MEAN, DEVIATION = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])


def crops(paths, corners):
    found = []
    for path in paths:
        image = Image.open(path).convert("RGB")
        side = 0.8 * min(image.size)
        for x, y in corners:
            left, top = x * (image.width - side), y * (image.height - side)
            found.append(
                np.array(image.resize((224, 224), box=(left, top, left + side, top + side)))
            )
    return (
        ((torch.tensor(np.stack(found)) / 255 - MEAN) / DEVIATION).permute(0, 3, 1, 2).contiguous()
    )


@torch.no_grad()
def main(folder, max_error="0.08"):
    paths = sorted(
        p for p in Path(folder).iterdir() if p.suffix.lower() in (".jpg", ".jpeg", ".png")
    )
    if len(paths) < 2:
        sys.exit(f"{folder} needs two or more .jpg or .png files")
    example = crops(paths[::2][:8], [(0.5, 0.5)])
    unseen = crops(paths[1::2][:16], [(0, 0), (0, 1), (1, 0), (1, 1)])
    model, start = resnet18(), time.perf_counter()
    lean, table = advise(model, example, max_error=float(max_error))
    print(table, f"\nadvised in {time.perf_counter() - start:.0f} s")
    before, after = model(unseen), lean(unseen)
    same = (before.argmax(1) == after.argmax(1)).sum()
    near = (before.argmax(1, keepdim=True) == after.topk(5).indices).sum()
    print(
        f"{len(unseen)} unseen crops: output error {(after - before).norm() / before.norm():.3f}; "
        f"the original's top class is first for {same} and in the first five for {near}"
    )
    print(
        compare({"original": lambda: model(example), "advised": lambda: lean(example)}, min_time=3)
    )


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) in (2, 3) else sys.exit(__doc__)
