"""Reads a TOML file as editors save it, and with values as people type them."""

import json
import os
import re
import tomllib
import unicodedata
from decimal import Decimal
from pathlib import Path
from typing import Any

from jaxac.cli.numbers import parse_number

_ANSI_ENCODING = "mbcs" if os.name == "nt" else "cp1252"
_TOKEN = re.compile(
    r"""(?P<verbatim> \#.* | ^[ \t]*\[+[^\],\n]*\]+[ \t]*(?=\#|$)
        | '''(?s:.*?)''' | \"\"\"(?s:.*?)\"\"\" | '[^'\n]*')
    | (?P<string> "(?:\\.|[^"\\\n])*" | "[^"\n]*" | [“„][^“”\n]*[“”] | ‘[^’\n]*’)
    | (?P<prefix> ^[ \t]*[\w.-]+[ \t]*=[ \t]*) (?P<line> [^\s\[{"'“„‘\#][^\#\n]*)
    | (?<=[\[,=\n]) (?P<indent>\s*) (?P<item> [^\s\[\]{},="'“„‘\#]+) (?=\s*[\]},\#])""",
    re.MULTILINE | re.VERBOSE,
)


def find_document(name: str) -> Path | None:
    """Returns the file that `name` means. Windows hides a last suffix, such as Notepad's .txt."""
    paths = (Path(name + suffix).expanduser() for suffix in ("", ".txt", ".toml", ".toml.txt"))
    return next((path for path in paths if os.path.isfile(path)), None)


def read_document(path: Path) -> dict[str, Any]:
    """A number with a point is a `Decimal`, which keeps the digits of an ambiguous 10.000."""
    content = path.read_bytes()
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError:
        text = content.decode(_ANSI_ENCODING, "replace")
    text = unicodedata.normalize("NFC", re.sub("[\xa0\u202f]", " ", text))
    lines = re.split(r"\r*\n|\r", text.removesuffix("\x1a"))
    try:
        return tomllib.loads(
            _TOKEN.sub(_repair_token, "\n".join([*lines, ""])), parse_float=Decimal
        )
    except tomllib.TOMLDecodeError as error:
        match = re.search(r"at line (\d+)", str(error))
        quotation = f": {lines[int(match[1]) - 1].strip()[:100]!r}" if match else ""
        raise ValueError(f"invalid TOML: {error}{quotation}") from None


def _repair_token(match: re.Match[str]) -> str:
    if string := match["string"]:
        # One backslash that starts no escape of a quote, a backslash or a code point marks a path.
        is_valid = re.fullmatch(r'"(\\["\\]|\\u[0-9a-fA-F]{4}|[^"\\])*"', string)
        return string if is_valid else json.dumps(string[1:-1], ensure_ascii=False)
    if match["line"]:
        return match["prefix"] + _repair_value(match["line"].strip())
    if match["item"] and not re.match(r"0\d", match["item"]):  # [0,001] must remain an error.
        return match["indent"] + _repair_value(match["item"])
    return match[0]


def _repair_value(text: str) -> str:
    """Returns an unquoted value, such as 50k, .5, True or runs/a, in TOML's syntax."""
    if text.lower() in ("true", "false"):
        return text.lower()
    try:
        tomllib.loads(f"value = {text}")
    except tomllib.TOMLDecodeError:
        number = parse_number(text)
        return json.dumps(text if number is None else number, ensure_ascii=False)
    return text
