"""A language model in plain PyTorch, since the GPU machine has no transformers."""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor, nn

_VOCABULARY_SIZE = 32_000
_USED_TOKEN_COUNT = 500  # A subset of the vocabulary, so that the loss can decrease.


class Trainer:
    def __init__(self, layer_count: int, width: int) -> None:
        torch.manual_seed(0)
        torch.backends.cuda.enable_cudnn_sdp(False)  # It builds a new plan for each length.
        with torch.device("cuda"):
            blocks = (
                nn.TransformerEncoderLayer(
                    width, width // 64, 4 * width, batch_first=True, norm_first=True
                )
                for _ in range(layer_count)
            )
            self.model = nn.Sequential(
                nn.Embedding(_VOCABULARY_SIZE, width),
                *blocks,
                nn.LayerNorm(width),
                nn.Linear(width, _VOCABULARY_SIZE),
            )
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=1e-4)
        self._loader_stream = torch.cuda.Stream()

    def _create_batch(self, batch_size: int, length: int) -> Tensor:
        """Creates the batch on a side stream, which overlaps the previous step."""
        with torch.cuda.stream(self._loader_stream):
            tokens = torch.randint(_USED_TOKEN_COUNT, (batch_size, length), device="cuda")
        torch.cuda.current_stream().wait_stream(self._loader_stream)
        tokens.record_stream(torch.cuda.current_stream())
        return tokens

    def train(self, batch_size: int, lengths: Iterable[int]) -> Iterator[Tensor]:
        """Yields each step's loss without waiting for the device."""
        for length in lengths:
            tokens = self._create_batch(batch_size, length)
            with torch.autocast("cuda", torch.bfloat16):
                loss = nn.functional.cross_entropy(
                    self.model(tokens).flatten(0, 1), tokens.flatten()
                )
            loss.backward()
            self.optimizer.step()
            self.optimizer.zero_grad()
            yield loss.detach()
