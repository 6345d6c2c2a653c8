"""Reading a YAML file of topics."""

import re
from dataclasses import dataclass, fields
from pathlib import Path

import yaml

from lavis_hybridprompt.errors import InputError, did_you_mean


@dataclass(frozen=True, slots=True)
class Topic:
    samples: tuple[str, ...] = ()
    """Default fillers of the template's sample slots. They count as answers too."""
    answers: tuple[str, ...] = ()
    patterns: tuple[str, ...] = ()
    """Regular expressions, each for a whole answer."""
    cues: tuple[str, ...] = ()
    """Phrases of a question that point to this topic."""


_KEYS = [field.name for field in fields(Topic)]


def read_topics(path: Path) -> dict[str, Topic]:
    try:
        # The node tree keeps `yes`, `007` and `7:00` as typed, builds no objects and knows line numbers.
        root = yaml.compose(path.read_text(encoding="utf-8"), Loader=yaml.BaseLoader)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except (UnicodeDecodeError, yaml.YAMLError) as error:
        raise InputError(f"{path}: not a YAML file in UTF-8: {error}") from error
    if not isinstance(root, yaml.MappingNode) or not root.value:
        raise InputError(f"{path}: expected lines such as 'color: [red, green]'")
    return {name: _topic(path, node) for name, node in _entries(path, root).items()}


def _topic(path: Path, node: yaml.Node) -> Topic:
    if not isinstance(node, yaml.MappingNode):
        return Topic(answers=_strings(path, node))
    lists = {}
    for key, value in _entries(path, node).items():
        if key not in _KEYS:
            raise _error(path, value, f"unknown key '{key}'; {did_you_mean(key, _KEYS)}")
        lists[key] = _strings(path, value)
        if key == "patterns":
            for pattern in value.value:
                _check_pattern(path, pattern)
    return Topic(**lists)


def _check_pattern(path: Path, node: yaml.Node) -> None:
    try:
        re.compile(node.value)
    except re.error as error:
        raise _error(path, node, f"'{node.value}' is not a regular expression: {error}") from error


def _entries(path: Path, node: yaml.MappingNode) -> dict[str, yaml.Node]:
    entries = {}
    for key, value in node.value:
        name = _string(path, key)
        if name in entries:
            raise _error(path, key, f"'{name}' appears twice")
        entries[name] = value
    return entries


def _strings(path: Path, node: yaml.Node) -> tuple[str, ...]:
    if not isinstance(node, yaml.SequenceNode):
        raise _error(path, node, "expected a list such as [red, green]")
    return tuple(_string(path, item) for item in node.value)


def _string(path: Path, node: yaml.Node) -> str:
    if not isinstance(node, yaml.ScalarNode) or not node.value.strip():
        raise _error(path, node, "expected a word or phrase; put quotes around one that has ': ' or brackets")
    return str(node.value).strip()


def _error(path: Path, node: yaml.Node, cause: str) -> InputError:
    return InputError(f"{path}, line {node.start_mark.line + 1}: {cause}")
