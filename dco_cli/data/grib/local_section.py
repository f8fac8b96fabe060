"""What dco's own GRIB forecasts say of their run, in the section that GRIB 2 leaves for local use.

ecCodes takes that section's layout from the centre, and dco is none. So it is written and read here: after the
section's length and number come two bytes of zero, and then lines of `name=value` in ASCII.
"""

import re
import struct
from collections.abc import Mapping
from pathlib import Path

_START = 37  # after the indicator section, and an identification section of 21 bytes
_MESSAGE_LENGTH = struct.Struct(">8sQ")
_HEAD = struct.Struct(">IB2x")
_NUMBER = 2
_MOST_BYTES = 1024


def with_attributes(message: bytes, attrs: Mapping[str, str]) -> bytes:
    """A message that has no local section, with one added."""
    text = "".join(f"{name}={value}\n" for name, value in attrs.items()).encode("ascii", "replace")
    section = _HEAD.pack(_HEAD.size + len(text), _NUMBER) + text
    indicator = _MESSAGE_LENGTH.pack(message[:8], len(message) + len(section))
    return indicator + message[len(indicator) : _START] + section + message[_START:]


def read_attributes(path: Path, offset: int) -> dict[str, str]:
    """Those of the message at `offset`."""
    with path.open("rb") as file:
        file.seek(offset + _START)
        length, number = _HEAD.unpack(file.read(_HEAD.size))
        text = file.read(min(length, _MOST_BYTES))[: length - _HEAD.size] if number == _NUMBER else b""
    return dict(re.findall(r"(\w+)=(.*)", text.decode("ascii", "replace")))
