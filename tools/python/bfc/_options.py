"""Turns keyword arguments into the library's option text. Only the library checks the keys and their values."""

import os
from collections.abc import Mapping

from bfc._native import c_string

Value = str | int | float | bool | os.PathLike[str] | None


def format_value(name: str, value: Value) -> str:
    """A value as an option or a flag takes it. `name` is for the error."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, str | float) or hasattr(value, "__index__"):
        return str(value)
    raise TypeError(f"{name} must be text, a number or a path, not {type(value).__name__}")


def join(options: str, keywords: Mapping[str, Value]) -> bytes:
    """Appends `keywords` to `options`. A later key wins, so keywords override the text. None leaves a key unset."""
    if not isinstance(options, str):
        raise TypeError(f"options must be text such as 'limit=8GiB', not {type(options).__name__}")
    parts = [options] if options else []
    for key, value in keywords.items():
        if value is None:
            continue
        text = format_value(f"option {key}", value)
        if isinstance(value, os.PathLike) and key in ("dump_dir", "trace") and not text.startswith("~"):
            # The library reads values such as "off" and "0" as switches. A path object is always a path, so add "./".
            text = text if os.sep in text else os.path.join(os.curdir, text)
        if "," in text:
            raise ValueError(f"option {key} cannot contain a comma: {text!r}")
        parts.append(f"{key}={text}")
    return c_string(os.fsencode(",".join(parts)), "options")
