"""Do CUDA graphs give PyTorch's results under snugfit, while other memory is remapped?"""

import contextlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor, nn

from bench.gpu_check import step
from bench.gpu_check.step import note, require, require_computed

LIMIT_S = 45
_MIB = 1 << 20
_STEP_COUNT = 6


def _overwrite_free_memory() -> None:
    """Fills new allocations with NaN, then frees them and empties the cache."""
    tensors = [torch.full((10 * _MIB,), torch.nan, device="cuda") for _ in range(6)][::2]
    tensors += [torch.full((size,), torch.nan, device="cuda") for size in (25 * _MIB, 1000, _MIB)]
    del tensors
    torch.cuda.empty_cache()


def _create_model() -> nn.Module:
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(512, 2048), nn.GELU(), nn.Linear(2048, 512)).cuda()


def _make_train_step(model: Any, batch: Tensor) -> Callable[[], Tensor]:
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    def train_step() -> Tensor:
        optimizer.zero_grad()
        loss: Tensor = (model(batch) - batch).square().mean()
        loss.backward()
        optimizer.step()
        return loss.detach()

    return train_step


def _capture_train_step(train_step: Callable[[], Tensor]) -> Callable[[], Tensor]:
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        train_step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        with contextlib.suppress(torch.OutOfMemoryError):
            torch.empty(1 << 40, dtype=torch.uint8, device="cuda")
        loss = train_step()

    def replay_graph() -> Tensor:
        graph.replay()
        return loss

    return replay_graph


def collect_losses() -> dict[str, list[str]]:
    torch.use_deterministic_algorithms(True)
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    torch.manual_seed(1)
    batch = torch.randn(1024, 512, device="cuda")
    train_steps = {
        "a whole step": _capture_train_step(_make_train_step(_create_model(), batch)),
        "graphed callables": _make_train_step(
            torch.cuda.make_graphed_callables(_create_model(), (batch,)), batch
        ),
        "torch.compile": _make_train_step(
            torch.compile(_create_model(), backend="cudagraphs"), batch
        ),
    }
    losses: dict[str, list[str]] = {name: [] for name in train_steps}
    for _ in range(_STEP_COUNT):
        for name, train_step in train_steps.items():
            loss = train_step()
            _overwrite_free_memory()  # The graph replay may still be running.
            losses[name].append(float(loss).hex())
    return losses


def main() -> None:
    def collect_under(allocator: str) -> dict[str, list[str]]:
        return dict(step.under(allocator, collect_losses, CUBLAS_WORKSPACE_CONFIG=":4096:8"))

    with ThreadPoolExecutor(2) as executor:
        reference, actual = executor.map(collect_under, ("torch", "snugfit"))
    for name, expected in reference.items():
        note(name, {"torch": expected, "snugfit": actual[name]})
        require(len(actual[name]) == _STEP_COUNT, f"{name} ran")
        has_loss_decreased = float.fromhex(expected[-1]) < float.fromhex(expected[0])
        require_computed(
            has_loss_decreased and actual[name] == expected, f"{name} matches torch bit for bit"
        )
