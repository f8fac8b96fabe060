"""Lists, as users type them."""

import re
from collections.abc import Iterable

Words = str | Iterable[str]


def split_words(given: Words) -> list[str]:
    """From `a,b`, `a b`, or a list of such, as an option given several times makes."""
    return re.findall(r"[^,\s]+", given if isinstance(given, str) else ",".join(map(str, given)))
