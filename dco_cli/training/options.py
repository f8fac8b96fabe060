"""The config file."""

import tomllib
from collections.abc import Mapping
from typing import Any

from dco_cli.config import Settings, checked
from dco_cli.errors import DcoError
from dco_cli.sizes import MAX_CONFIG_BYTES
from dco_cli.storage.disk import require_size
from dco_cli.storage.workspace import Location, as_path


def read_settings(source: Location | Mapping[str, Mapping[str, Any]] | None) -> Settings:
    """The settings that a TOML file or a mapping gives, checked, without the defaults."""
    if source is None or isinstance(source, Mapping):
        return checked(source or {}, "The config").model_dump(exclude_unset=True)
    try:
        require_size(path := as_path(source), MAX_CONFIG_BYTES)
        content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise DcoError(f"Cannot read the config {source}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise DcoError(f"{source} is not valid TOML in UTF-8: {error}.") from None
    return checked(content, str(source)).model_dump(exclude_unset=True)
