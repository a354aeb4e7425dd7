"""A Hugging Face training loop that does not import snugfit. Prints its peak memory as JSON."""

import json
import random
import time

import torch
from transformers import AutoConfig, AutoModelForCausalLM

STEP_COUNT = 20
DEVICE_BYTES_PER_SEQUENCE = 10 << 30


def train_model() -> None:
    torch.manual_seed(0)
    rng = random.Random(0)
    config = AutoConfig.for_model(
        "llama",
        hidden_size=2048,
        intermediate_size=5632,
        num_hidden_layers=22,
        num_attention_heads=32,
        num_key_value_heads=4,
    )
    with torch.device("cuda"):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    batch_size = max(1, torch.cuda.mem_get_info()[1] // DEVICE_BYTES_PER_SEQUENCE)
    for _ in range(STEP_COUNT):
        tokens = torch.randint(config.vocab_size, (batch_size, rng.randint(128, 1024))).cuda()
        model(input_ids=tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    torch.cuda.synchronize()


if __name__ == "__main__":
    start_time = time.perf_counter()
    try:
        train_model()
        is_finished = True
    except torch.OutOfMemoryError:
        is_finished = False
    result = {
        "finished": is_finished,
        "seconds": time.perf_counter() - start_time,
        "backend": torch.cuda.get_allocator_backend(),
        "live": torch.cuda.memory_stats()["requested_bytes.all.peak"],
        "reserved": torch.cuda.max_memory_reserved(),
    }
    print(json.dumps(result))
