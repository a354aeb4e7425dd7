"""Image classifiers from torchvision."""

from collections.abc import Callable, Iterator
from random import Random

import torch
from torch import Tensor, nn
from torchvision import models

from bench.workloads.common import (
    CUDA,
    make_autocast_context,
    make_random_indices,
    run_optimizer_step,
)

_CLASS_COUNT = 1000


def _make_train_step(create_model: Callable[[], nn.Module]) -> Callable[[Tensor], None]:
    with CUDA:
        model = create_model()
    optimizer = torch.optim.AdamW(model.parameters())

    def train_step(images: Tensor) -> None:
        with make_autocast_context():
            loss = nn.functional.cross_entropy(
                model(images), make_random_indices(_CLASS_COUNT, len(images))
            )
        run_optimizer_step(optimizer, loss)

    return train_step


def fixed_shape(_: Random) -> Iterator[None]:
    train_step = _make_train_step(models.vit_b_16)
    while True:
        train_step(torch.randn(128, 3, 224, 224, device=CUDA))
        yield


def multiscale_vision(rng: Random) -> Iterator[None]:
    train_step = _make_train_step(models.convnext_small)
    while True:
        height, width = (rng.randrange(256, 672, 32) for _ in range(2))
        train_step(torch.randn(24, 3, height, width, device=CUDA))
        yield


def _prefetch_batches(rng: Random) -> Iterator[Tensor]:
    """Yields each batch while a side stream uploads and resizes the next two."""
    side_stream = torch.cuda.Stream()
    staging = torch.zeros(96 * 3 * 400 * 400, dtype=torch.uint8).pin_memory()
    prefetch_queue = []
    while True:
        image_size = rng.randrange(256, 401)
        with torch.cuda.stream(side_stream):
            raw_images = (
                staging[: 96 * 3 * image_size * image_size]
                .view(96, 3, image_size, image_size)
                .cuda(non_blocking=True)
            )
            resized = nn.functional.interpolate(raw_images.float(), size=288, mode="bilinear")
            prefetch_queue.append(((resized - 127.5) / 64, side_stream.record_event()))
            del raw_images, resized
        if len(prefetch_queue) > 2:
            images, ready_event = prefetch_queue.pop(0)
            torch.cuda.current_stream().wait_event(ready_event)
            images.record_stream(torch.cuda.current_stream())
            yield images


def prefetching(rng: Random) -> Iterator[None]:
    train_step = _make_train_step(models.resnet34)
    for images in _prefetch_batches(rng):
        train_step(images)
        yield
