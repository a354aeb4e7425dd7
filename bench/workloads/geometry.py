"""Small networks whose tensors are sized by the data: graphs and point clouds."""

from collections.abc import Iterator
from itertools import count
from random import Random

import torch
from torch import Tensor, nn

from bench.workloads.common import CUDA, make_random_indices, run_optimizer_step, sample_lognormal

_WIDTH = 256
_HEAD_COUNT = 8


class _GraphAttention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.project = nn.Linear(_WIDTH, _WIDTH)
        self.score = nn.Linear(_WIDTH, _HEAD_COUNT)
        self.update = nn.Sequential(nn.LayerNorm(_WIDTH), nn.GELU(), nn.Linear(_WIDTH, _WIDTH))

    def forward(self, nodes: Tensor, source: Tensor, target: Tensor) -> Tensor:
        projected = self.project(nodes)
        messages = projected.index_select(0, source)
        scores = self.score(torch.tanh(messages + projected.index_select(0, target))).exp()
        totals = scores.new_zeros(len(nodes), _HEAD_COUNT).index_add(0, target, scores)
        attention = scores / totals.index_select(0, target)
        weighted = (messages.view(len(source), _HEAD_COUNT, -1) * attention.unsqueeze(2)).flatten(1)
        residual: Tensor = self.update(torch.zeros_like(nodes).index_add(0, target, weighted))
        return nodes + residual


def graph_batches(rng: Random) -> Iterator[None]:
    with CUDA:
        layers = nn.ModuleList(_GraphAttention() for _ in range(8))
    optimizer = torch.optim.Adam(layers.parameters())
    while True:
        sizes = [sample_lognormal(rng, 1500, 50, 30_000, sigma=1.0) for _ in range(16)]
        edge_count = sum(round(size * rng.uniform(4, 14)) for size in sizes)
        source, target = make_random_indices(sum(sizes), 2, edge_count)
        nodes = torch.randn(sum(sizes), _WIDTH, device=CUDA)
        for layer in layers:
            nodes = layer(nodes, source, target)
        run_optimizer_step(optimizer, nodes.square().mean())
        yield


_ATTRIBUTE_WIDTHS = {"position": 3, "scale": 3, "rotation": 4, "opacity": 1, "harmonics": 48}
_PIXEL_COUNT = 1920 * 1080
_STEPS_BETWEEN_RESIZES = 10


def _render_image(cloud: dict[str, Tensor], rng: Random) -> Tensor:
    point_count = len(cloud["position"])
    visible = make_random_indices(point_count, round(point_count * rng.uniform(0.3, 0.8)))
    visible_attributes = {name: values.index_select(0, visible) for name, values in cloud.items()}
    direction = nn.functional.normalize(visible_attributes["position"])
    basis = torch.cat([direction] * 5 + [visible_attributes["opacity"]], 1).unsqueeze(2)
    colour = (visible_attributes["harmonics"].view(-1, 16, 3) * basis).sum(1)
    extent = (
        visible_attributes["scale"].exp()
        * nn.functional.normalize(visible_attributes["rotation"])[:, :3]
    )
    splats = colour * extent * visible_attributes["opacity"].sigmoid()
    fragment_count = round(len(visible) * rng.uniform(3, 7))
    fragments = splats.index_select(0, make_random_indices(len(visible), fragment_count))
    return splats.new_zeros(_PIXEL_COUNT, 3).index_add(
        0, make_random_indices(_PIXEL_COUNT, fragment_count), fragments
    )


def _resize_cloud(cloud: dict[str, Tensor], optimizer: torch.optim.Optimizer, rng: Random) -> None:
    """Drops some points and clones others, with their optimizer state."""
    point_count = len(cloud["position"])
    kept_indices = make_random_indices(point_count, round(point_count * rng.uniform(0.95, 1)))
    cloned_indices = make_random_indices(point_count, round(point_count * rng.uniform(0.06, 0.18)))

    def resize_rows(values: Tensor) -> Tensor:
        return torch.cat(
            [values.index_select(0, kept_indices), values.index_select(0, cloned_indices)]
        )

    for group, name in zip(optimizer.param_groups, cloud, strict=True):
        state = optimizer.state.pop(cloud[name])
        for moment in ("exp_avg", "exp_avg_sq"):
            state[moment] = resize_rows(state[moment])
        cloud[name] = resize_rows(cloud[name].detach()).requires_grad_()
        group["params"] = [cloud[name]]
        optimizer.state[cloud[name]] = state


def growing_tensors(rng: Random) -> Iterator[None]:
    cloud = {
        name: torch.randn(500_000, width, device=CUDA, requires_grad=True)
        for name, width in _ATTRIBUTE_WIDTHS.items()
    }
    optimizer = torch.optim.Adam([{"params": [values]} for values in cloud.values()])
    for step in count(1):
        target_image = torch.rand(_PIXEL_COUNT, 3, device=CUDA)
        run_optimizer_step(
            optimizer, nn.functional.l1_loss(_render_image(cloud, rng), target_image)
        )
        if step % _STEPS_BETWEEN_RESIZES == 0:
            _resize_cloud(cloud, optimizer, rng)
        yield
