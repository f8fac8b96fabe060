"""What the user chose: a config file, under the options of the command."""

import tomllib
from collections.abc import Mapping
from typing import Any

from dco_cli.config import Options, checked
from dco_cli.errors import DcoError
from dco_cli.sizes import MAX_CONFIG_BYTES
from dco_cli.storage.disk import require_size
from dco_cli.storage.workspace import Location, as_path

ConfigSource = Location | Mapping[str, Mapping[str, Any]]


def read_options(source: ConfigSource | None) -> Options:
    """From a TOML file, or from a mapping of the same form. The operator's own keys are checked once it is known."""
    if source is None or isinstance(source, Mapping):
        return checked(Options, source or {}, "The config")
    try:
        require_size(path := as_path(source), MAX_CONFIG_BYTES)
        content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise DcoError(f"Cannot read the config {source}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise DcoError(f"{source} is not valid TOML in UTF-8: {error}.") from None
    return checked(Options, content, str(source))


def with_command_options(
    options: Options,
    *,
    model: str | None,
    preset: str | None,
    steps: int | None,
    minutes: float | None,
    seed: int | None,
) -> Options:
    """The command's options win over the config's. A budget on the command replaces the config's whole budget."""
    typed = {"model": {"name": model, "preset": preset}, "training": {"steps": steps, "minutes": minutes, "seed": seed}}
    command = checked(Options, typed, "The command")
    training = options.training
    if steps is not None or minutes is not None:
        training = training.model_copy(update={"steps": None, "minutes": None})
    return Options(
        model=options.model.model_copy(update=command.model.model_dump(exclude_none=True)),
        training=training.model_copy(update=command.training.model_dump(exclude_none=True)),
    )


def differences(chosen: Mapping[str, Any], stored: Mapping[str, Any]) -> list[str]:
    """In words, each chosen setting that a stored run has another value of. None is no choice."""
    found = []
    for key, value in chosen.items():
        as_stored = value.strip().lower() if isinstance(value, str) else value
        if value is not None and key not in stored:
            found.append(f"no key {key}")
        elif value is not None and stored[key] not in (value, as_stored):
            found.append(f"{key} = {stored[key]}, not {value}")
    return found
