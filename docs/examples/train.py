"""A small training job that knows nothing of snugfit: snugfit run -- python train.py"""

import torch
from torch import nn

with torch.device("cuda"):
    model = nn.Sequential(nn.Linear(1024, 4096), nn.GELU(), nn.Linear(4096, 1024))
optimizer = torch.optim.AdamW(model.parameters())

for rows in (512, 2048, 1024, 4096):
    batch = torch.randn(rows, 1024, device="cuda")
    nn.functional.mse_loss(model(batch), batch).backward()
    optimizer.step()
    optimizer.zero_grad()

print(f"allocator: {torch.cuda.get_allocator_backend()}")
print(f"most reserved: {torch.cuda.max_memory_reserved() >> 20} MiB")
