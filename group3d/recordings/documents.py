"""JSON files checked against a type."""

from __future__ import annotations

import json
from os import PathLike
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter, ValidationError

from group3d.errors import InputError, first_line

T = TypeVar("T")


def read_json(path: str | PathLike[str], schema: TypeAdapter[T], expected: str) -> T:
    """The file's content, or InputError naming what is wrong with it and what was `expected`."""
    try:
        return schema.validate_python(json.loads(Path(path).read_bytes()))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; check the path") from None
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"])) or "the top level"
        raise InputError(f"{path}: at {where}: {problem['msg']}; expected {expected}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON: {first_line(error)}; expected {expected}") from None


def read_groups(path: str | PathLike[str]) -> list[list[str]]:
    return read_json(path, TypeAdapter(list[list[str]]), 'lists of names, such as [["desk", "table"]]')
