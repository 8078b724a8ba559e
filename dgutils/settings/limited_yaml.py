"""YAML that is refused at once if it nests deeply, or if its aliases make it huge."""

from typing import Any

import yaml

__all__: list[str] = []

MAX_DEPTH, MAX_VALUES = 20, 100_000


def load(text: str | bytes, loader: Any) -> Any:
    """`yaml.load`, after a pass over the events, which come without recursion."""
    opened: list[tuple[str | None, int, int]] = []  # each anchor, and the counts at its start
    anchored: dict[str | None, tuple[int, int]] = {}  # how many values, and how deep
    values = deepest = 0
    for event in yaml.parse(text, loader):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values, deepest))
            anchored[event.anchor] = 1, MAX_DEPTH  # an alias inside itself has no bottom
            values, deepest = values + 1, len(opened)
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, values_before, deepest_before = opened.pop()
            anchored[anchor] = values - values_before, deepest - len(opened)
            deepest = max(deepest, deepest_before)
        elif isinstance(event, yaml.NodeEvent):
            is_alias = isinstance(event, yaml.AliasEvent)
            count, depth = anchored.get(event.anchor, (1, 0)) if is_alias else (1, 0)
            values, deepest = values + count, max(deepest, len(opened) + depth)
        if deepest > MAX_DEPTH or values > MAX_VALUES:
            problem = f"it is over the limit of {MAX_DEPTH} levels or {MAX_VALUES:,} values"
            mark: Any = event.start_mark
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=mark)
    return yaml.load(text, loader)
