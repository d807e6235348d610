"""ResNet-18, with the parameter names that timm's and torchvision's checkpoints have."""

import os
from pathlib import Path

import torch
from torch import Tensor, nn

from pytest_energy import EnergyError

PRETRAINED = "timm/resnet18.a1_in1k"
_FILE = "model.safetensors"


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.append(nn.Conv2d(inputs, outputs, 1, stride, bias=False))
            self.downsample.append(nn.BatchNorm2d(outputs))

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        return y.add_(self.downsample(x)).relu_()


class ResNet18(nn.Module):
    """The network for ImageNet's 1,000 classes, untrained. `resnet18` gives it with weights."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(_Block(max(64, width // 2), width), _Block(width, width))
            for width in (64, 128, 256, 512)
        )
        self.fc = nn.Linear(512, 1000)

    def forward(self, x: Tensor) -> Tensor:
        x = nn.functional.max_pool2d(self.bn1(self.conv1(x)).relu_(), 3, 2, 1)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        logits: Tensor = self.fc(x.mean((2, 3)))
        return logits


def resnet18(weights: str | os.PathLike[str] | None = PRETRAINED) -> ResNet18:
    """ResNet-18 in evaluation mode, as a real network to factorize or to advise on.

    Args:
        weights: A model on the Hugging Face hub, which is downloaded; a folder that holds
            ``model.safetensors``; such a file; or None for seeded random weights.
    """
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        model = ResNet18().eval()
    if weights is None:
        return model
    from safetensors.torch import load_file

    try:
        if (path := Path(weights).expanduser()).exists():
            path = path / _FILE if path.is_dir() else path
        else:
            from huggingface_hub import hf_hub_download

            path = Path(hf_hub_download(str(weights), _FILE))
        model.load_state_dict(load_file(path))
    except Exception as error:  # three libraries, each with errors of its own
        raise EnergyError(
            f"ResNet-18's weights cannot be loaded from {weights}: {str(error)[:300]}. "
            f"Without the network, name a folder that holds {_FILE}"
        ) from error
    return model
