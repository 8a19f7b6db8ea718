"""Fitting a reply's schema to an output limit and to a provider's subset of JSON Schema."""

from collections.abc import Callable
from functools import lru_cache, reduce
from typing import Any

from committee.calls.call import FOREIGN, Schema

Node = dict[str, Any]

_BOUNDS = ("minLength", "maxLength", "minItems", "maxItems", "minimum", "maximum")
_SHORTEST_STRING = 24
_TIGHT_TOKENS = 2048
# Its worst case would leave no room for anything else, so it is counted as a typical one.
_FOREIGN_CHARACTERS = 64


@lru_cache(maxsize=256)
def schema_to_send(schema: Schema, output_limit: int, *, bounds: bool, unions: bool) -> Node:
    """Whatever is left out here is still checked when the reply is read."""
    node = schema.body if unions else _without_unions(schema.body)
    return (
        _without(_fitted(node, output_limit), [*FOREIGN]) if bounds else _without(node, [*FOREIGN, *_BOUNDS])
    )


def _fitted(node: Node, output_limit: int) -> Node:
    """Tighten the bounds until the longest reply fits, so that even a rambling model ends its JSON."""
    # A small model can spend a token on each character. Past that, count four as in real text.
    room = max(output_limit, _TIGHT_TOKENS + 4 * (output_limit - _TIGHT_TOKENS))
    share, fitted = 1.0, node
    while longest_reply(fitted) > room and share > 0.001:
        share *= 0.85
        fitted = _scaled(node, share)
    return fitted


def longest_reply(node: Node) -> int:
    """In characters, allowing a few for the white space around each value."""
    if _is_foreign(node):
        return _FOREIGN_CHARACTERS
    if "anyOf" in node:
        return max(map(longest_reply, node["anyOf"]))
    if "enum" in node:
        return max(len(str(value)) for value in node["enum"]) + 2
    if "properties" in node:
        return 2 + sum(len(name) + 6 + longest_reply(child) for name, child in node["properties"].items())
    if "items" in node:
        return 2 + int(node.get("maxItems", 1)) * (longest_reply(node["items"]) + 2)
    return int(node.get("maxLength", 8)) + 2


def _scaled(node: Node, share: float) -> Node:
    if _is_foreign(node):
        return node
    scaled = _map_children(node, lambda child: _scaled(child, share))
    if "maxLength" in node:
        floor = min(node["maxLength"], _SHORTEST_STRING)
        scaled["maxLength"] = max(floor, int(node["maxLength"] * share))
    if "maxItems" in node:
        floor = min(node["maxItems"], max(1, node.get("minItems", 0)))
        scaled["maxItems"] = max(floor, int(node["maxItems"] * share**0.6))
    return scaled


def _is_foreign(node: Node) -> bool:
    return FOREIGN.items() <= node.items()


def _without(node: Node, keywords: list[str]) -> Node:
    mapped = _map_children(node, lambda child: _without(child, keywords))
    return {key: value for key, value in mapped.items() if key not in keywords}


def _without_unions(node: Node) -> Node:
    node = _map_children(node, _without_unions)
    options = node.get("anyOf")
    if options and all(option.get("required") == options[0].get("required", 0) for option in options):
        merged: Node = reduce(_widened, options)
        return merged
    return node


def _widened(first: Node, second: Node) -> Node:
    """A schema that admits both of two that differ only in their enums."""
    if "properties" in first:
        merged = {
            name: _widened(child, second["properties"][name]) for name, child in first["properties"].items()
        }
        return {**first, "properties": merged}
    if "items" in first:
        return {**first, "items": _widened(first["items"], second["items"])}
    if "enum" in first and "enum" in second:
        return {**first, "enum": list(dict.fromkeys([*first["enum"], *second["enum"]]))}
    return {key: value for key, value in first.items() if key != "enum"}


def _map_children(node: Node, change: Callable[[Node], Node]) -> Node:
    mapped = dict(node)
    if "properties" in node:
        mapped["properties"] = {name: change(child) for name, child in node["properties"].items()}
    if "items" in node:
        mapped["items"] = change(node["items"])
    if "anyOf" in node:
        mapped["anyOf"] = [change(option) for option in node["anyOf"]]
    return mapped
