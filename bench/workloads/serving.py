"""A server that answers requests for two models on several streams."""

from collections.abc import Iterator
from random import Random

import torch
from torch import Tensor
from torchvision import models
from transformers import AutoConfig, AutoModel

import snugfit
from bench.workloads.common import CUDA, make_random_indices, sample_lognormal

_STREAM_COUNT = 6
_REQUESTS_PER_STEP = 4


def serving_streams(rng: Random) -> Iterator[None]:
    config = AutoConfig.for_model(
        "bert",
        hidden_size=1024,
        intermediate_size=4096,
        num_hidden_layers=24,
        num_attention_heads=16,
    )
    with CUDA:
        encoder = AutoModel.from_config(config, dtype=torch.float16).eval().requires_grad_(False)
        classifier = models.resnet101().half().eval().requires_grad_(False)
    torch.cuda.synchronize()

    def serve_request() -> Tensor:
        batch_size = sample_lognormal(rng, 24, 1, 128, sigma=0.8)
        result: Tensor
        if rng.random() < 0.6:
            tokens = make_random_indices(
                config.vocab_size, batch_size, sample_lognormal(rng, 200, 8, 512)
            )
            result = encoder(input_ids=tokens).last_hidden_state
        else:
            image_size = rng.choice((224, 288, 384))
            result = classifier(
                torch.randn(batch_size, 3, image_size, image_size, device=CUDA, dtype=torch.half)
            )
        return result

    streams = [torch.cuda.Stream() for _ in range(_STREAM_COUNT)]
    last_results = {}  # Each stream's last result stays allocated until its next one is ready.
    while True:
        for stream in rng.sample(streams, _REQUESTS_PER_STEP):
            with torch.cuda.stream(stream):
                last_results[stream] = serve_request()
        torch.cuda.synchronize()
        snugfit.mark_step()
        yield
