"""Fails if a file includes a header that its layer may not depend on."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# Each may include only itself and those before it.
TOP_LEVEL_ORDER = ["allocator", "env", "torch_plugin", "bench", "tests"]
# Code outside allocator/, tests aside, reaches these only through allocator/*.h.
PRIVATE_LAYERS = {"placement", "policy", "backing", "sync", "pool", "release", "remap", "heap"}
# allocator/*.h ranks directly after this layer.
LAST_PUBLIC_LAYER = "stats"


def read_layer_order() -> list[str]:
    text = (ROOT / "allocator/CMakeLists.txt").read_text()
    return text.partition("set(layers ")[2].partition(")")[0].split()


def get_rank(path: Path, layers: list[str]) -> tuple[int, float]:
    top_level_rank = TOP_LEVEL_ORDER.index(path.parts[0])
    if path.parts[0] != "allocator":
        return top_level_rank, 0
    if len(path.parts) == 2:
        return top_level_rank, layers.index(LAST_PUBLIC_LAYER) + 0.5
    return top_level_rank, layers.index(path.parts[1])


def find_violations(source: Path, layers: list[str]) -> Iterator[str]:
    text = (ROOT / source).read_text()
    for name in re.findall(rf'#include "((?:{"|".join(TOP_LEVEL_ORDER)})/[^"]+)"', text):
        header = Path(name)
        is_private = header.parts[0] == "allocator" and header.parts[1] in PRIVATE_LAYERS
        if get_rank(header, layers) > get_rank(source, layers):
            yield f"{source} includes {header}, which is in a later layer"
        elif is_private and source.parts[0] not in ("allocator", "tests"):
            yield f"{source} includes {header}, which is private to allocator/"


def main() -> int:
    layers = read_layer_order()
    violations = [
        violation
        for directory in TOP_LEVEL_ORDER
        for source in sorted((ROOT / directory).rglob("*"))
        if source.suffix in (".h", ".cpp")
        for violation in find_violations(source.relative_to(ROOT), layers)
    ]
    for violation in violations:
        print(violation, file=sys.stderr)
    return 1 if violations else 0


if __name__ == "__main__":
    sys.exit(main())
