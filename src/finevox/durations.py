"""Lengths of time as text."""

import re
from math import inf

from finevox.errors import InputError

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_UNITS = r"(s)(?:ec(?:ond)?s?)?|(m)(?:in(?:ute)?s?)?|(h)(?:(?:ou)?rs?)?|(d)(?:ays?)?"
_PART = rf"(\d+(?:\.\d+)?)\s*(?:{_UNITS})\s*"


def parse_duration(duration: str | float) -> float:
    """Seconds from text such as "90s", "10m" or "1h30m", or from a number of seconds."""
    if isinstance(duration, str):
        text = duration.strip().lower()
        if not re.fullmatch(f"(?:{_PART})+", text):
            raise InputError(f"Time '{duration}': expected a unit, as in 90s, 10m or 1h30m.")
        parts = re.findall(_PART, text)
        duration = sum(float(number) * _SECONDS["".join(unit)] for number, *unit in parts)
    if not 0 < duration < inf:
        raise InputError(f"The time is {duration:g} s, expected more than 0.")
    return duration


def format_duration(seconds: float) -> str:
    """As `parse_duration` reads it."""
    minutes, rest = divmod(round(seconds), 60)
    parts = zip((*divmod(minutes, 60), rest), "hms", strict=True)
    return "".join(f"{number}{unit}" for number, unit in parts if number) or "0s"
