"""A mixture of experts: Mistral from transformers, with each feed-forward block replaced."""

from collections import Counter
from collections.abc import Iterator
from random import Random

import torch
from torch import Tensor, nn
from transformers import AutoConfig, AutoModelForCausalLM, MistralConfig
from transformers.models.mistral.modeling_mistral import MistralMLP

from bench.workloads.common import CUDA, make_random_indices, run_optimizer_step

_EXPERT_COUNT = 16
_EXPERTS_PER_TOKEN = 2


class _MixtureOfExperts(nn.Module):
    """Groups tokens by expert. Token counts are sampled on the host from drifting weights."""

    def __init__(self, config: MistralConfig, rng: Random) -> None:
        super().__init__()
        self._rng = rng
        self._routing_weights = [rng.lognormvariate(0, 0.7) for _ in range(_EXPERT_COUNT)]
        self.router = nn.Linear(config.hidden_size, _EXPERT_COUNT, bias=False)
        self.experts = nn.ModuleList(MistralMLP(config) for _ in range(_EXPERT_COUNT))

    def _sample_token_counts(self, routed_token_count: int) -> list[int]:
        self._routing_weights = [
            weight * self._rng.lognormvariate(0, 0.15) for weight in self._routing_weights
        ]
        token_counts = Counter(
            self._rng.choices(range(_EXPERT_COUNT), self._routing_weights, k=routed_token_count)
        )
        return [token_counts[expert] for expert in range(_EXPERT_COUNT)]

    def forward(self, hidden: Tensor) -> Tensor:
        tokens = hidden.flatten(0, 1)
        weights, expert_indices = self.router(tokens).softmax(-1).topk(_EXPERTS_PER_TOKEN)
        output = torch.zeros_like(tokens)
        groups = (
            expert_indices.flatten()
            .argsort()
            .split(self._sample_token_counts(expert_indices.numel()))
        )
        for expert, slots in zip(self.experts, groups, strict=True):
            rows = slots // _EXPERTS_PER_TOKEN
            weight = weights.flatten().index_select(0, slots).unsqueeze(1)
            output.index_add_(0, rows, expert(tokens.index_select(0, rows)) * weight)
        return output.view_as(hidden)


def expert_routing(rng: Random) -> Iterator[None]:
    config = AutoConfig.for_model(
        "mistral",
        hidden_size=1536,
        intermediate_size=2816,
        num_hidden_layers=8,
        num_attention_heads=12,
        num_key_value_heads=4,
    )
    with CUDA:
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
        for layer in model.model.layers:
            layer.mlp = _MixtureOfExperts(model.config, rng).bfloat16()
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    while True:
        tokens = make_random_indices(config.vocab_size, 8, 2048)
        run_optimizer_step(optimizer, model(input_ids=tokens, labels=tokens).loss)
        yield
