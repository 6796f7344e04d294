"""The models of the training benchmark, in plain PyTorch. Each maps a batch to its loss."""

# mypy: allow-subclassing-any

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.batches import Batch
from benchmarks.records import CATEGORY_KEYS, DENSE_KEYS


def _convolution(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False),
        nn.BatchNorm2d(outputs),
    )


class _Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        outputs = 4 * width
        self.residual = nn.Sequential(
            _convolution(inputs, width, 1),
            nn.ReLU(inplace=True),
            _convolution(width, width, 3, stride),
            nn.ReLU(inplace=True),
            _convolution(width, outputs, 1),
        )
        self.shortcut = (
            nn.Identity() if inputs == outputs else _convolution(inputs, outputs, 1, stride)
        )

    def forward(self, planes: Tensor) -> Tensor:
        return self.residual(planes).add_(self.shortcut(planes)).relu_()


class ResNet50(nn.Module):
    """ResNet-50 v1.5 for 1,000 classes, with 25,557,032 random parameters."""

    def __init__(self) -> None:
        super().__init__()
        layers = [_convolution(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, padding=1)]
        channels = 64
        for width, blocks, stride in ((64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)):
            for block in range(blocks):
                layers.append(_Bottleneck(channels, width, stride if block == 0 else 1))
                channels = 4 * width
        head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1_000)
        self.layers = nn.Sequential(*layers, *head).to(memory_format=torch.channels_last)

    def forward(self, batch: Batch) -> Tensor:
        images = batch["image"].contiguous(memory_format=torch.channels_last)
        return functional.cross_entropy(self.layers(images), batch["label"])


class Recommender(nn.Module):
    """Predicts a click with an MLP, from the dense features and an embedding of each category."""

    ROWS_PER_FEATURE, WIDTH = 10_000, 16

    def __init__(self) -> None:
        super().__init__()
        features = len(CATEGORY_KEYS)
        # The features' tables lie end to end, so that one lookup serves them all.
        self.embeddings = nn.Embedding(features * self.ROWS_PER_FEATURE, self.WIDTH)
        self.register_buffer("offsets", torch.arange(features) * self.ROWS_PER_FEATURE)
        self.layers = nn.Sequential(
            nn.Linear(len(DENSE_KEYS) + features * self.WIDTH, 512),
            nn.ReLU(inplace=True),
            nn.Linear(512, 256),
            nn.ReLU(inplace=True),
            nn.Linear(256, 1),
        )

    def forward(self, batch: Batch) -> Tensor:
        dense = torch.stack([batch[key] for key in DENSE_KEYS], dim=1).log1p()
        categories = torch.stack([batch[key] for key in CATEGORY_KEYS], dim=1)
        embedded = self.embeddings(categories % self.ROWS_PER_FEATURE + self.offsets).flatten(1)
        logits = self.layers(torch.cat([dense, embedded], dim=1)).squeeze(1)
        return functional.binary_cross_entropy_with_logits(logits, batch["label"].float())


# By the workload that feeds each one.
_MODELS: dict[str, type[nn.Module]] = {"jpeg-normalized": ResNet50, "tabular": Recommender}


def training_step(workload: str, device: str) -> Callable[[Batch], None]:
    """Makes the workload's model, and returns a function that takes one SGD step on a batch.

    On CUDA the step only queues its kernels, and uses bfloat16 if the GPU has it.
    """
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    model = _MODELS[workload]().to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001, momentum=0.9)
    mixed = device == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)

    def step(batch: Batch) -> None:
        with torch.autocast(device, torch.bfloat16, enabled=mixed):
            loss = model(batch)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    return step
