"""The base of the trainer's and the server's settings: strict, frozen and read from TOML."""

import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, field_validator

from .errors import ConfigError, suggestion


class Settings(BaseModel):
    """The docstring under each setting becomes its help."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )

    @field_validator("*", mode="wrap")
    @classmethod
    def _no_truth_value_for_a_number(cls, value: Any, validate: Callable[[Any], Any]) -> Any:
        result = validate(value)
        given, read = (x if isinstance(x, list | tuple) else [x] for x in (value, result))
        if any(type(a) is bool and type(b) is not bool for a, b in zip(given, read, strict=False)):
            raise ValueError("give a number, not true or false")
        return result

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """The settings, or an error that names each one that is wrong."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            # A value that fits no member of a union fails once for each: the first says enough.
            faults: dict[str, str] = {}
            for item in error.errors():
                name = str(item["loc"][0]) if item["loc"] else ""
                reason = item["msg"].removeprefix("Value error, ")
                if item["type"] == "extra_forbidden":
                    name = str(item["loc"][-1])
                    schema = cls.model_json_schema()
                    tables = schema.get("$defs", {}).values() if item["loc"][1:] else [schema]
                    known = [key for table in tables for key in table.get("properties", ())]
                    reason = f"unknown setting {name!r}{suggestion(name, known)}"
                elif item["type"] == "missing":
                    reason = f"the setting {item['loc'][-1]!r} is required"
                elif name:
                    reason = f"{name} = {values.get(name)!r}: {reason[0].lower()}{reason[1:]}"
                faults.setdefault(name, reason)
            raise ConfigError("; ".join(faults.values())) from None


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path} is not valid TOML: {error}") from None
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
