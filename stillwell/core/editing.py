"""Changing `baseline.yaml` as a person would: a few lines, with all comments left alone."""

import json
import re
import textwrap
from collections.abc import Collection
from pathlib import Path
from typing import Any

import yaml


def read_text(path: Path) -> str:
    return path.read_text(json.detect_encoding(path.read_bytes()))


def with_entries(text: str, section: str, added: str, removed: Collection[int] = ()) -> str:
    """`added` is lines that start with "- ". `removed` numbers some entries of that list."""
    text = text if text.endswith("\n") else f"{text}\n"
    root: Any = yaml.compose(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
    found = [(key, value) for key, value in root.value if key.value == section]
    lines = re.findall(r".*?[\n\x85\u2028\u2029]", text)  # as YAML counts them
    if not found:
        return f"{text}\n{section}:\n{textwrap.indent(added, '  ')}" if added else text
    key, value = found[0]
    if isinstance(value, yaml.SequenceNode) and not value.flow_style:
        indent, end = " " * value.start_mark.column, _last_line(value) + 1
        gone = {
            n
            for at in removed
            for n in range(value.value[at].start_mark.line, _last_line(value.value[at]) + 1)
        }
        kept = [line for number, line in enumerate(lines[:end]) if number not in gone]
        return "".join([*kept, textwrap.indent(added, indent), *lines[end:]])
    entries = [one for at, one in enumerate(value.value) if at not in removed]
    items = "".join(f"- {text[one.start_mark.index : one.end_mark.index]}\n" for one in entries)
    block = f"{section}:\n{textwrap.indent(items + added, '  ')}"
    return "".join([*lines[: key.start_mark.line], block, *lines[_last_line(value) + 1 :]])


def _last_line(node: Any) -> int:
    """A block's own end lies past the comments that follow it."""
    if isinstance(node, yaml.CollectionNode) and not node.flow_style:
        last = node.value[-1]
        return _last_line(last[1] if isinstance(node, yaml.MappingNode) else last)
    return node.end_mark.line - (node.end_mark.column == 0)
