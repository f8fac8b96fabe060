"""Checking a public function's arguments against its annotations, so that a wrong type gets a message."""

import functools
import inspect
import operator
import reprlib
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import date, datetime, timedelta
from numbers import Number
from os import PathLike
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, ParamSpec, Protocol, TypeVar, get_args, get_origin

import numpy as np
from pydantic import AfterValidator, BeforeValidator, ConfigDict, PlainValidator, Strict, TypeAdapter, ValidationError

from dco_cli.errors import DcoError
from dco_cli.times import parse_time

_Parameters = ParamSpec("_Parameters")
_Returned = TypeVar("_Returned")


def _not_a_switch(value: object) -> object:
    if isinstance(value, bool | np.bool_):
        raise ValueError("it is a switch, though Python takes it for a number")
    return value


def _not_text(value: object) -> object:
    """A switch that is None is off."""
    if isinstance(value, str | bytes):
        raise ValueError("it is text")
    return False if value is None else value


def _not_bytes(value: object) -> object:
    if isinstance(value, bytes):
        raise ValueError("it is bytes, though Python takes them for a list of numbers")
    return value


def _reads_as_a_date(value: object) -> object:
    try:
        return parse_time(str(value))
    except DcoError as error:
        raise ValueError(error) from None


@typing.runtime_checkable
class _DaskCluster(Protocol):
    scheduler_address: str


@typing.runtime_checkable
class _TorchDevice(Protocol):
    type: str
    index: int | None


# These types stand for more than their own instances: NumPy's scalars, 1e3 for 1000, and any library's dates.
_LENIENT: dict[Any, Any] = {
    int: Annotated[int, Strict(False), BeforeValidator(_not_a_switch)],
    float: Annotated[float, Strict(False), BeforeValidator(_not_a_switch)],
    bool: Annotated[bool, Strict(False), BeforeValidator(_not_text)],
    date: Annotated[Any, AfterValidator(_reads_as_a_date)],
    datetime: Annotated[Any, AfterValidator(_reads_as_a_date)],
}
# What these parameters take beside the text that their annotations ask for.
_ALSO_TAKEN: dict[str, Any] = {"cluster": _DaskCluster, "device": _TorchDevice}

# What messages call a type, where that is not its own name.
_NOUNS: dict[Any, str] = {
    str: "a string",
    int: "a whole number",
    float: "a number",
    np.floating: "a number",
    bool: "True or False",
    PathLike: "a path",
    datetime: "a date",
    np.datetime64: "a date",
    timedelta: "a timedelta",
    np.timedelta64: "a timedelta",
    np.ndarray: "an array",
    Sequence: "a tuple",
    Mapping: "a mapping",
    Callable: "a function",
    NoneType: "None",
}


def with_checked_arguments(function: Callable[_Parameters, _Returned]) -> Callable[_Parameters, _Returned]:
    """Wrap `function`, so that an argument that does not fit its annotation raises a `DcoError` that names it.

    Numbers and switches reach the function as Python's own, and iterators as lists. The rest reach it as they are.
    """
    signature, annotations = inspect.signature(function), typing.get_type_hints(function)

    @functools.wraps(function)
    def checking(*positional: _Parameters.args, **named: _Parameters.kwargs) -> _Returned:
        call = signature.bind(*positional, **named)
        for name, value in call.arguments.items():
            if name in annotations:
                call.arguments[name] = _checked(name, annotations[name], value)
        return function(*call.args, **call.kwargs)

    return checking


def _checked(name: str, annotation: Any, given: object) -> object:
    value = list(given) if isinstance(given, Iterator) else given  # or the check would use it up
    found = _described(given)
    try:
        validated = _validator(name, annotation).validate_python(value)
        if isinstance(validated, Iterator):  # pydantic checks each item as it is taken
            list(validated)
    except ValidationError as error:
        if (item := error.errors()[0]["input"]) is not value:
            found += f" with {_described(item)} in it"
        raise DcoError(f"`{name}` takes {_in_words(annotation)}, not {found}.") from None
    return validated if isinstance(validated, int | float) else value


@functools.cache
def _validator(name: str, annotation: Any) -> TypeAdapter:
    taken = annotation | _ALSO_TAKEN[name] if name in _ALSO_TAKEN else annotation
    return TypeAdapter(_for_pydantic(taken), config=ConfigDict(strict=True))


def _for_pydantic(annotation: Any) -> Any:
    """The annotation, with nothing in it that pydantic would parse: the functions do that, and say more if it fails."""
    kind, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if kind in (typing.Union, UnionType):
        return functools.reduce(operator.or_, map(_for_pydantic, arguments))
    if kind is Iterable:
        return Annotated[Iterable[_for_pydantic(arguments[0])], BeforeValidator(_not_bytes)]  # type: ignore[misc]
    if kind in (Literal, NoneType):
        return annotation
    return _LENIENT.get(kind) or Annotated[Any, PlainValidator(functools.partial(_an_instance, kind))]


def _an_instance(kind: type, value: object) -> object:
    """Pydantic's `InstanceOf` would turn a Ctrl-C that comes while it is built into a `SchemaError`."""
    if not isinstance(value, kind):
        raise ValueError("it is of another type")
    return value


def _in_words(annotation: Any) -> str:
    """Such as `a string, a path, a list of these or None`."""
    *others, last = _alternatives(annotation)
    return f"{', '.join(others)} or {last}" if others else last


def _alternatives(annotation: Any) -> list[str]:
    kind, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if kind is Literal:
        return [repr(choice) for choice in arguments]
    if kind is Iterable:
        return [f"a list (each {_in_words(arguments[0])})"]
    if kind not in (typing.Union, UnionType):
        return [_noun(kind)]
    words: list[str] = []
    for member in arguments:
        repeats_the_others = get_origin(member) is Iterable and set(_alternatives(get_args(member)[0])) == set(words)
        words += ["a list of such"] if repeats_the_others else _alternatives(member)
    return list(dict.fromkeys(words))


def _described(value: object) -> str:
    """A short value itself, and any other by its type."""
    is_short = isinstance(value, str | bytes | Number | np.bool_ | None)
    return reprlib.repr(value) if is_short else _noun(type(value))


def _noun(kind: type) -> str:
    article = "an" if kind.__name__[0].lower() in "aeio" else "a"
    return _NOUNS.get(kind, f"{article} {kind.__name__}")
