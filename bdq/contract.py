"""A policy's contract: the terms that a controller relies on, as one short string.

The string has a hash for each term, so two contracts can be compared term by term. A policy may not
know a term, as one that was trained on a log does not know its joints' names. That term is then
left out, and fits any value.
"""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

# Each term's letter in the string. A letter never changes its meaning.
LETTERS = {
    "observation": "o",
    "action": "a",
    "mask": "m",
    "joint names": "j",
    "control period": "p",
    "wrappers": "w",
    "observation names": "n",
    "observation bounds": "b",
    "state": "s",
}
REQUIRED = set("oams")
Terms = Mapping[str, Any]  # None for a term that the policy does not know


def contract_of(terms: Terms) -> str:
    known = {name: value for name, value in terms.items() if value is not None}
    return "-".join(LETTERS[name] + short_hash(value, 8) for name, value in known.items())


def differences(one: str, other: str) -> list[str]:
    """The names of the terms on which two contracts disagree."""
    ours, theirs = ({part[:1]: part for part in text.split("-")} for text in (one, other))
    compared = REQUIRED | (ours.keys() & theirs.keys())
    return [name for name, x in LETTERS.items() if x in compared and ours.get(x) != theirs.get(x)]


def short_hash(value: Any, length: int) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:length]
