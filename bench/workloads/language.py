"""Language models from transformers."""

from collections.abc import Iterator
from random import Random

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM

import snugfit
from bench.workloads.common import (
    CUDA,
    make_autocast_context,
    make_random_indices,
    run_optimizer_step,
    sample_lognormal,
)


def varying_finetune(rng: Random) -> Iterator[None]:
    config = AutoConfig.for_model(
        "qwen2",
        hidden_size=1536,
        intermediate_size=8960,
        num_hidden_layers=28,
        num_attention_heads=12,
        num_key_value_heads=2,
        tie_word_embeddings=True,
    )
    with CUDA:
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    while True:
        max_length = max(sample_lognormal(rng, 300, 16, 1280) for _ in range(4))
        tokens = make_random_indices(config.vocab_size, 4, max_length)
        run_optimizer_step(optimizer, model(input_ids=tokens, labels=tokens).loss)
        yield


def sorted_batches(rng: Random) -> Iterator[None]:
    config = AutoConfig.for_model(
        "t5", d_model=768, d_ff=3072, num_layers=12, num_heads=12, decoder_start_token_id=0
    )
    with CUDA:
        model = AutoModelForSeq2SeqLM.from_config(config)
    optimizer = torch.optim.AdamW(model.parameters())
    while True:
        for length in sorted(sample_lognormal(rng, 200, 16, 768) for _ in range(24)):
            source = make_random_indices(config.vocab_size, 16, length)
            target = make_random_indices(config.vocab_size, 16, length // 4 + rng.randint(1, 8))
            with make_autocast_context():
                loss = model(input_ids=source, decoder_input_ids=target, labels=target).loss
            run_optimizer_step(optimizer, loss)
            yield


def growing_cache(rng: Random) -> Iterator[None]:
    config = AutoConfig.for_model("phi3")
    with CUDA:
        model = AutoModelForCausalLM.from_config(config, dtype=torch.float16)
    model.eval().requires_grad_(False)
    while True:
        tokens = make_random_indices(
            config.vocab_size, rng.choice((4, 8, 12)), sample_lognormal(rng, 500, 64, 1500)
        )
        cache = None
        for _ in range(rng.randint(30, 60)):
            output = model(input_ids=tokens, cache=cache, logits_to_keep=1)
            cache = output.past_key_values
            tokens = output.logits[:, -1].argmax(-1, keepdim=True)
            del output
            snugfit.mark_step()
            yield
