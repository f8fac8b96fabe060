"""Which messages of a GRIB file make one variable, and what it is called.

A variable has its parameter's short name. Where the file has several of one name, each gets what tells it apart: its
type of level, its statistic, its layer, its period or its variant.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import TypeVar

from dco_cli.data.grib.messages import UNKNOWN, Message
from dco_cli.times import format_duration
from dco_cli.variables import identify

Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True)
class Variable:
    """The messages of one parameter, type of level and statistic, under the name that they get in a dataset."""

    name: str
    messages: list[Message]
    is_plain_quantity: bool  # False where the standard name would hide what sets it apart


def grouped(messages: Iterable[Message], key: Callable[[Message], Key]) -> dict[Key, list[Message]]:
    """The messages by key, in the order in which the keys first come."""
    groups = defaultdict(list)
    for message in messages:
        groups[key(message)].append(message)
    return dict(groups)


def variables(messages: list[Message]) -> list[Variable]:
    """Sort a file's messages into named variables."""
    found = []
    for name, namesakes in grouped(messages, lambda message: message.parameter.name).items():
        kinds = list(grouped(namesakes, _kind).values())
        single_level_types = _single_level_types(kinds)
        statistics = grouped((kind[0] for kind in kinds), lambda message: message.level_type)
        is_known = identify(name)[0] is not None  # then it has one meaning, and its level completes its channel's name
        for kind in kinds:
            level_type, statistic = kind[0].level_type, kind[0].statistic
            has_statistics = len({other.statistic for other in statistics[level_type]}) > 1
            by_layer = _needs_bounds(kind, is_known)
            words = [name]
            # No rival keeps the plain name, which in another file may be the other's.
            if not is_known and not _is_on_levels(kind) and len(single_level_types) > 1:
                words.append(level_type)
            if has_statistics and not (is_known and statistic == "instant"):
                words.append(statistic)
            for suffixes, chosen in _by_suffixes(kind, by_layer).items():
                full_name = "_".join([*words, *suffixes])
                if suffixes and level_type.startswith("isobaricIn"):
                    full_name += "_"  # the pressure will follow, and must not run into a number
                is_plain = not suffixes and (statistic == "instant" or not has_statistics)
                found.append(Variable(full_name, chosen, is_plain))
    return found


def _kind(message: Message) -> tuple[int, str, str]:
    """Messages of one kind share their parameter, their type of level and their statistic."""
    return message.parameter.id, message.level_type, message.statistic


def _is_on_levels(kind: list[Message]) -> bool:
    return (
        kind[0].level_type.startswith("isobaric") or len({message.level for message in kind}) > 1 or _shares_tops(kind)
    )


def _single_level_types(kinds: list[list[Message]]) -> set[str]:
    """The types of level on which a name has one field. GFS has a pres at the tropopause, at cloud top..."""
    messages = [message for kind in kinds if not _is_on_levels(kind) for message in kind]
    editions = {(message.level_type, message.source.edition) for message in messages}
    if editions == {("surface", 1), ("heightAboveGround", 2)}:  # ECMWF's two ways to write one field, such as d2m
        return {"surface"}
    return {level_type for level_type, _ in editions}


def _shares_tops(kind: list[Message]) -> bool:
    """Whether two of its layers have one `level`, as GFS's sigma layers 0.44-1 and 0.44-0.72 do."""
    layers = {(message.level, message.bounds) for message in kind}
    may_be_layers = kind[0].level_type.endswith("Layer") or kind[0].level_type == UNKNOWN
    return may_be_layers and len(layers) > len({level for level, _ in layers})


def _needs_bounds(kind: list[Message], is_known: bool) -> bool:
    """Whether its layers must be named by top and bottom, since one number would mislead."""
    if kind[0].level_type == "isobaricLayer":
        # It would pass for a pressure level. Only a known quantity's single layer does not.
        return not is_known or len({message.bounds for message in kind}) > 1
    return _shares_tops(kind)


def _by_suffixes(kind: list[Message], by_layer: bool) -> dict[tuple[str, ...], list[Message]]:
    """Split the messages of one parameter, type of level and statistic by what else differs among them."""
    keys = dict.fromkeys(key for message in kind for key in message.variant)
    varying = [key for key in keys if len({message.variant.get(key) for message in kind}) > 1]

    def slot(message: Message) -> Hashable:
        place = message.level, message.bounds
        return message.initial_time, message.step, place, message.member, tuple(message.variant.items())

    latest_starts = {key: max(message.start for message in rivals) for key, rivals in grouped(kind, slot).items()}

    def suffixes(message: Message) -> tuple[str, ...]:
        words = [f"{key}{message.variant[key]}" for key in varying if key in message.variant]
        if by_layer:
            top, bottom = message.bounds
            words.append(f"{message.level_type}{top:g}-{bottom:g}")
        # GFS has two totals of rain from its seventh hour on. The shorter continues the series of the first six.
        if message.start < latest_starts[slot(message)]:
            words.append(format_duration(message.step - message.start) if message.start else "since_start")
        return tuple(words)

    return grouped(kind, suffixes)
