"""YAML files that people edit, checked against a schema."""

import re
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, TypeVar

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, FailFast, ValidationError

from stillwell.core.errors import StillwellError

MAX_BYTES = 64 << 20
MAX_DEPTH, MAX_KEYS, MAX_VALUES = 16, 1000, 8_000_000
_SLIPS = re.compile(rb"^ *(\t|\xc2\xa0)|^[^#\n]*?:\xc2\xa0", re.MULTILINE)  # that cannot be seen


class Strict(BaseModel):
    """A mapping in which an unknown key is a mistake."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


def _split(given: Any) -> Any:
    if not isinstance(given, str | list | tuple):
        return given
    lines = [given] if isinstance(given, str) else given
    names = (name.strip() for line in lines for name in str(line).split(","))
    return tuple(dict.fromkeys(filter(None, names)))


Names = Annotated[tuple[str, ...], BeforeValidator(_split)]  # a list, or text with commas
Item = TypeVar("Item")
Items = Annotated[list[Item], FailFast()]  # or a million mistakes would each be described
Schema = TypeVar("Schema", bound=Strict)


def read_yaml(path: Path, schema: type[Schema]) -> Schema:
    with path.open("rb") as file:
        return parse_yaml(file.read(MAX_BYTES + 1), schema, path)


def parse_yaml(source: bytes, schema: type[Schema], path: Path | str) -> Schema:
    if len(source) > MAX_BYTES:
        raise StillwellError(f"{path} is larger than {MAX_BYTES >> 20} MB")
    try:
        return schema.model_validate(_parse(source) or {})
    except yaml.MarkedYAMLError as error:
        if type(error) is not yaml.MarkedYAMLError and (slip := _SLIPS.search(source)):
            number = source.count(b"\n", 0, slip.start()) + 1
            raise StillwellError(
                f"{path} line {number}: a tab or a no-break space; use plain spaces"
            ) from None
        line = f" line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise StillwellError(f"{path}{line}: {error.problem}") from None
    except yaml.YAMLError:
        raise StillwellError(f"{path} is not UTF-8 or UTF-16 text") from None
    except ValidationError as error:
        raise StillwellError(f"{path}: {first_problem(error)}") from None


def beside(file: Path, value: Any) -> Any:
    """Settings, with each path taken from the folder of the file that gave it."""
    if isinstance(value, dict):
        return {name: beside(file, inner) for name, inner in value.items()}
    return file.parent / value.expanduser() if isinstance(value, Path) else value


def first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    steps = (f"entry {step + 1}" if isinstance(step, int) else step for step in problem["loc"])
    message = {
        "extra_forbidden": "no such setting",
        "too_long": f"more than {problem.get('ctx', {}).get('max_length', 0):,} entries",
        "model_type": "expected `name: value` lines",
    }.get(problem["type"], problem["msg"].removeprefix("Value error, "))
    return ": ".join([*steps, message])


def _parse(source: bytes) -> Any:
    """Lists, dictionaries and text, with no limit left to chance.

    The schema gives values their types: YAML's own guess makes a number of the MAC address
    10:20:30:40:50:59. A repeated key is refused, where YAML would silently drop the first.
    """
    stack: list[tuple[list[Any], Any]] = [([], None)]
    events = yaml.parse(source, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
    for event in islice(events, MAX_VALUES):
        if isinstance(event, yaml.ScalarEvent):
            stack[-1][0].append(event.value)
        elif isinstance(event, yaml.CollectionStartEvent):
            stack.append(([], event))
            if len(stack) - 1 > MAX_DEPTH:
                raise _problem(f"nested more than {MAX_DEPTH} deep", event)
        elif isinstance(event, yaml.CollectionEndEvent):
            items, start = stack.pop()
            is_mapping = isinstance(event, yaml.MappingEndEvent)
            stack[-1][0].append(_mapping(items, start) if is_mapping else items)
        elif isinstance(event, yaml.AliasEvent):
            raise _problem("aliases (*name) are not supported", event)
    if next(events, None):
        raise _problem(f"more than {MAX_VALUES:,} keys, values and brackets", event)
    documents = [document for document in stack[0][0] if document]
    if len(documents) > 1:
        raise yaml.MarkedYAMLError(problem="expected one document, with no `---` inside it")
    return documents[0] if documents else None


def _mapping(items: list[Any], start: Any) -> dict[str, Any]:
    if len(items) > 2 * MAX_KEYS:
        raise _problem(f"more than {MAX_KEYS:,} keys; entries of a list start with `- `", start)
    mapping: dict[str, Any] = {}
    for key, value in zip(map(str, items[::2]), items[1::2], strict=True):
        if key in mapping:
            raise _problem(f"`{key}` is given twice", start)
        if value == "" and not key.isidentifier():  # as in {low: 0,5} or {addresses: 0-3, 8}
            advice = "write decimals with a point, and quote text that has a comma"
            raise _problem(f"`{key[:40]}` stands alone; {advice}", start)
        mapping[key] = value
    return {key: value for key, value in mapping.items() if value != ""}


def _problem(text: str, event: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=text, problem_mark=event.start_mark)
