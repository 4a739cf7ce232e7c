"""Every error that bdq raises on purpose."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class Error(Exception):
    """The base of bdq's errors. The message names the cause."""


class ConfigError(Error, ValueError):
    """A setting, an environment or a run folder cannot be used."""


class InputError(Error, ValueError):
    """An observation or a mask has no right action."""


class ModelError(Error):
    """A policy file is damaged, or a policy fails its checks."""


class TrainingError(Error):
    """Training cannot go on. The last good checkpoint stays."""


class SimulatorError(TrainingError):
    """The environment failed in the middle of a run. What was learned until then is saved."""


class ContractError(Error):
    """The policy's observations or actions are not the ones that the caller expects."""


class LimitError(Error):
    """A request is past one of the server's limits, or the server is full."""


class UnavailableError(Error):
    """The server cannot be reached, or gave no usable reply."""


class DeadlineError(UnavailableError, TimeoutError):
    """No action arrived within the step's deadline."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import into one line that names the extra to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise Error(
            f"this needs the '{extra}' extra ({error.name} is missing): "
            f'pip install "bdq-rl[{extra}]"'
        ) from None


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a message about a misspelt name, or nothing if no name is near."""
    names = {name.lstrip("-"): name for name in known}  # dashes would make all flags look alike
    matches = get_close_matches(word.lstrip("-"), names, n=1)
    return f"; did you mean {names[matches[0]]!r}?" if matches else ""
