"""What the sections of the settings share."""

from __future__ import annotations

import difflib
import re
import reprlib
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, ValidationError
from pydantic.fields import FieldInfo

from group3d.errors import ConfigError
from group3d.labels import normalize_label

MAX_NAMES = 2_000
_SEPARATORS = re.compile("[,;\n\t\uff0c\uff1b\u3001]")
_WRAPPED = re.compile(r"\[(.*)\]|\{(.*)\}|\(([^()]*)\)", re.S)
_QUOTES = "\"'\u2018\u2019\u201c\u201d"
_FILE_NAME = re.compile(r"\.(txt|csv|tsv|json|ya?ml|names)$", re.I)


def items(value: Any) -> Any:
    """A list, or comma-separated text as a command line gives it. ROS writes an empty list as `[""]`."""
    if isinstance(value, str):
        value = [item.strip().strip(_QUOTES) for item in _unwrapped(value).split(",")]
    if isinstance(value, list | tuple) and all(isinstance(item, str) for item in value):
        return [item.strip() for item in value if item.strip()]
    return value


def _unwrapped(text: str) -> str:
    wrapped = _WRAPPED.fullmatch(text.strip())
    return wrapped[wrapped.lastindex or 0] if wrapped else text.strip()


def words(value: Any) -> Any:
    """As `items`, but semicolons and line breaks part them too: among numbers, those would mean decimal commas."""
    if not isinstance(value, str):
        return items(value)
    if _FILE_NAME.search(value.strip()):
        raise ValueError("that is a file's name; give the names themselves, with commas between them")
    return items(",".join(item.strip().removeprefix("- ") for item in _SEPARATORS.split(_unwrapped(value))))


def _names(value: Any) -> Any:
    value = words(value)
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        return value
    parts = (part.strip().strip(_QUOTES) for item in value for part in _SEPARATORS.split(item))
    return [normalize_label(part) for part in parts if part]


def _pair(text: str) -> str:
    names = [normalize_label(name) for name in text.split("+")]
    if len(names) != 2 or not all(names) or names[0] == names[1]:
        raise ValueError("write two names joined by a plus, such as desk+table")
    return "+".join(names)


Names = Annotated[tuple[str, ...], BeforeValidator(_names)]
Pairs = Annotated[tuple[Annotated[str, AfterValidator(_pair)], ...], BeforeValidator(words)]


def choices(annotation: Any) -> list[str]:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for part in get_args(annotation) for choice in choices(part)]


def bounds(field: FieldInfo) -> dict[str, Any]:
    keys = "ge", "gt", "le", "max_length"
    return {key: getattr(rule, key) for rule in field.metadata for key in keys if hasattr(rule, key)}


class Settings(BaseModel):
    """Checked on construction: a bad setting raises ConfigError."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def __init__(self, **settings: Any) -> None:
        try:
            super().__init__(**settings)
        except ValidationError as error:
            problem = error.errors()[0]
            if not problem["loc"]:  # settings that contradict each other
                raise ConfigError(problem["msg"].removeprefix("Value error, ")) from None
            name = str(problem["loc"][0])
            if problem["type"] == "extra_forbidden":
                raise self.unknown(name) from None
            shown = "that" if name == "server_url" else reprlib.repr(problem["input"])[:80]  # it may hold a password
            raise ConfigError(f"setting {name} cannot be {shown}: {problem['msg']}") from None

    @classmethod
    def unknown(cls, name: str) -> ConfigError:
        close = difflib.get_close_matches(name, cls.model_fields, 1)
        fix = f"did you mean {close[0]}?" if close else "docs/settings.md lists them all"
        return ConfigError(f"unknown setting {name!r}; {fix}")
