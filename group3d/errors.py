"""Errors whose message is one line that names the cause and the fix."""

import re


class Group3DError(Exception):
    """Base of all errors that Group3D raises on purpose."""


class ConfigError(Group3DError, ValueError):
    """A setting is unknown or out of range."""


class InputError(Group3DError, ValueError):
    """A file, folder or argument cannot be used."""


class ViewError(InputError):
    """One view cannot be used. The map is unchanged and later views may be fine."""


class ModelError(Group3DError, RuntimeError):
    """A model could not be loaded or failed to answer."""


def first_line(error: BaseException, length: int = 300) -> str:
    """Another library's error, cut down to fit into one of ours."""
    lines = str(error).strip().splitlines()
    return lines[0][:length].rstrip(". ") if lines else type(error).__name__


def kind_of(message: str) -> str:
    """The message without its measurements, so that one problem is reported once."""
    return re.sub(r"(?<![\w])-?\d[\d.]*", "#", message)
