"""Finding a value in a text."""

import re


def whole_value(value: str) -> re.Pattern[str]:
    """Matches `value`, but not 598 inside 5980 or red inside hundred."""
    return re.compile(rf"(?<![A-Za-z\d])(?<!\d[.,]){re.escape(value)}(?![A-Za-z\d]|[.,]\d)", re.IGNORECASE)


def holds(text: str, value: str) -> bool:
    return value.lower() in text.lower() and whole_value(value).search(text) is not None
