"""Argument parsing that the subcommands share."""

import argparse
import json
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any, NoReturn, get_args, get_origin

from bdq.errors import suggestion

if TYPE_CHECKING:
    from bdq.settings import Settings

Output = Callable[..., None]  # `print`, to the real stdout


class Parser(argparse.ArgumentParser):
    """Reports a mistake in one line, with the nearest flag for a misspelt one."""

    def __init__(self, **options: Any) -> None:
        self._flags: list[str] = []
        super().__init__(**options)

    def add_argument(self, *names: str, **options: Any) -> argparse.Action:
        self._flags += names
        return super().add_argument(*names, **options)

    def error(self, message: str) -> NoReturn:
        if message.startswith("unrecognized arguments: "):
            near = suggestion(message.split()[2].partition("=")[0], self._flags)
            message += near or f"; see `{self.prog} --help`"
        self.exit(2, f"{self.prog}: {message}\n")


def add_settings(parser: Parser, settings: type[Settings], skip: Collection[str] = ()) -> None:
    """A flag for each setting. The settings themselves check and convert the values."""
    for name, field in settings.model_fields.items():
        if name in skip:
            continue
        text = (field.description or "").replace("%", "%%")
        if (default := field.get_default(call_default_factory=True)) not in (None, {}, []):
            text += (
                f" [{' '.join(map(str, default)) if _has(type(default), list, tuple) else default}]"
            )
        options: dict[str, Any] = {"metavar": "X"}
        if field.annotation is bool:
            options = {"action": argparse.BooleanOptionalAction}
        elif _has(field.annotation, dict) or name == "edges":
            options = {"type": json_value, "metavar": "JSON"}
        elif _has(field.annotation, list, tuple):
            options |= {"nargs": "+", "type": str if field.annotation == list[str] else list_item}
        flag = "--" + name.replace("_", "-")
        parser.add_argument(flag, default=argparse.SUPPRESS, help=text, **options)


def given_settings(arguments: argparse.Namespace, settings: type[Settings]) -> dict[str, Any]:
    """Only the settings that were on the command line."""
    given = {}
    for name, value in vars(arguments).items():
        if name in settings.model_fields and value not in (None, []):
            one = isinstance(value, list) and len(value) == 1
            only_lists = get_origin(settings.model_fields[name].annotation) is list
            given[name] = value[0] if one and not only_lists else value
    return given


def add_tls(parser: Parser) -> None:
    parser.add_argument("--ca", help="PEM authority of the server's certificate; switches TLS on")
    parser.add_argument("--cert", help="this client's PEM certificate, for mutual TLS")
    parser.add_argument("--key", help="this client's PEM private key")


def tls_of(arguments: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in ("ca", "cert", "key")}


def json_value(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not JSON ({error}). Put keys in double quotes and the whole value in "
            """single quotes, as in '{"mass": 2.5}'"""
        ) from None


def list_item(text: str) -> str:
    if "," in text:  # it could as well be a decimal comma
        raise argparse.ArgumentTypeError(f"{text!r} has a comma: separate values with spaces")
    return text


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def natural(text: str) -> int:
    return 0 if text == "0" else positive(text)


def share(text: str) -> float:
    if not 0 <= (value := float(text)) <= 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a share from 0 to 1, such as 0.02")
    return value


def _has(annotation: Any, *kinds: type) -> bool:
    """Whether a type is, or contains, one of `kinds`."""
    if (get_origin(annotation) or annotation) in kinds:
        return True
    return any(_has(argument, *kinds) for argument in get_args(annotation))
