"""Parses numbers as they are typed: 50k, 1e6, 10^5 or 1,000."""

import math
import re
from decimal import Decimal

_DECIMAL = r"[-+]?(?:\d[\d_]*\.?[\d_]*|\.\d+)(?:e[-+]?\d{1,3})?"
_MULTIPLIERS = {"": 1, "k": 10**3, "K": 10**3, "M": 10**6}
_SECONDS_PER_UNIT = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600}


def parse_number(text: str) -> int | float | None:
    """Returns None unless `text` is a finite number. A lowercase m could mean milli."""
    text = re.sub(r"^10(?:\^|\*\*)", "1e", text.strip().replace("\N{MINUS SIGN}", "-"))
    if not (match := re.fullmatch(rf"((?i:{_DECIMAL}))\s?([kKM]?)", text)):
        return None
    value = Decimal(match[1]) * _MULTIPLIERS[match[2]]
    if not math.isfinite(value):
        return None
    is_integer = value == int(value) and (match[2] or not set(match[1]) & set(".eE"))
    return int(value) if is_integer else float(value)


def parse_count(name: str, text: str) -> int:
    """Parses the whole number given for `name`, which may have thousands separators."""
    digits = text.strip()
    if re.fullmatch(r"[1-9]\d{0,2}(\.\d{3})+", digits):
        raise ValueError(f"{name} {text} is ambiguous; write {digits.replace('.', '')}")
    # 50,100 is more likely a list than a number, and is rejected below.
    if re.fullmatch(r"(?!\d\d+,(?!.*0\d\d\b))[1-9]\d{0,2}([,'’\s]\d{3})+", digits):
        digits = re.sub(r"\D", "", digits)
    value = parse_number(re.sub("m$", "M", digits))
    if value is None or value % 1:
        raise ValueError(f"{name} must be a whole number, such as 500, 50k or 1e6; got {text!r}")
    return int(value)


def parse_seconds(name: str, text: str) -> float:
    match = re.fullmatch(r"(.*?)\s?(s|m|min|h|)", text.strip().lower())
    if not match or (value := parse_number(match[1])) is None:
        raise ValueError(f"{name} must be a duration, such as 30, 30s or 5m; got {text!r}")
    return value * _SECONDS_PER_UNIT[match[2]]
