"""What the user chose: a config file, under the options of the command."""

import re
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
    try:
        command = checked(Options, typed, "The command")
    except DcoError as error:  # it names each option as the config's key
        raise DcoError(re.sub(r"\b(?:model|training)\.(\w+) = ", r"--\1 ", str(error))) from None
    training = options.training
    if steps is not None or minutes is not None:
        training = training.model_copy(update={"steps": None, "minutes": None})
    return Options(
        model=options.model.model_copy(update=command.model.model_dump(exclude_none=True)),
        training=training.model_copy(update=command.training.model_dump(exclude_none=True)),
        channels=options.channels,
    )


def differences(chosen: Mapping[str, Any], stored: Mapping[str, Any]) -> list[str]:
    """In words, each chosen setting that a stored run has another value of. None is no choice."""
    found = []
    for key, value in chosen.items():
        if value is None:
            continue
        if key not in stored:
            found.append(f"no key {key}")
        # An operator's own keys are not parsed yet, so "8" stands for 8, and "Global" for "global".
        elif stored[key] != value and str(stored[key]).lower() != str(value).strip().lower():
            found.append(f"{key} = {stored[key]}, not {value}")
    return found
