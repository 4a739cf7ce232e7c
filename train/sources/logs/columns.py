"""The named columns of a CSV or Parquet file as arrays, read by DuckDB."""

import glob
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb
import numpy as np

from bdq.errors import InputError, suggestion
from bdq.train.config import Config
from bdq.train.hardware import usable_cores

PARQUET = ".parquet", ".pq"
WORKBOOKS = ".xlsx", ".xls", ".ods"
# Numbers stay text until they are cast, so that one bad cell cannot change a column's type.
DETECTED_TYPES = ["TIME", "DATE", "TIMESTAMP", "TIMESTAMPTZ", "VARCHAR"]
# Text that starts like a number is a number in another spelling, and not a status such as "Bad".
LIKE_A_NUMBER = r"^[^\pL#]*\pN"
YEAR_LAST = re.compile(r"\s*\d\d?[/.-]\d\d?[/.-]")
MOST_NAMES_SHOWN = 12
HOW_TO_FIND_NAMES = ". Remove any rows above the names, and any with another number of cells"


@contextmanager
def open_columns(path: Path, config: Config) -> Iterator[Columns]:
    if path.suffix.lower() in WORKBOOKS:
        raise InputError("it is a workbook: save the sheet as CSV")
    if not path.stat().st_size:
        raise InputError("the file is empty")
    options: dict[str, Any] = {
        "threads": usable_cores(config),
        "autoinstall_known_extensions": False,
    }
    try:
        with duckdb.connect(config=options) as connection:
            connection.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
            yield Columns(connection, path, config)
    except duckdb.Error as error:
        cause = " ".join(str(error).split("\n\n")[0].split("Possible")[0].split())
        raise InputError(
            f"{cause.split('The search space')[0].strip()} (A table is Parquet, or UTF-8 text "
            "with a row of names and with the same line ending and number of cells in every row.)"
        ) from None


class Columns:
    """SQL refers to a column by its position, so a name is never part of a query."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, path: Path, config: Config) -> None:
        self._config, file = config, glob.escape(str(path.absolute()))
        self._first_row: tuple[Any, ...] = ()  # as text
        if path.suffix.lower() in PARQUET:
            self._table = connection.read_parquet(file, hive_partitioning=False)
            self.names = self._table.columns
            return
        types = ["VARCHAR"] if config.time_format else DETECTED_TYPES
        options: dict[str, Any] = {"auto_type_candidates": types, "hive_partitioning": False}
        options["comment"] = ""  # or a cell such as #N/A could be taken for one
        self._table = connection.read_csv(file, header=True, **options)
        # DuckDB's own names would hide that a name is there twice.
        top = connection.read_csv(file, header=False, **options).limit(2).fetchall()
        self.names = [str(name or "").strip() for row in top[:1] for name in row]
        self._first_row = top[1] if top[1:] else ()

    def read(self, numbers: list[str], time: str | None, label: str | None) -> list[np.ndarray]:
        """The columns of `numbers`, then `time` in seconds, then a number for each `label`.

        All are float64, with NaN for a cell that is empty or holds a word.
        """
        cells = {name: self._number(name) for name in numbers}
        cells |= {time: self._seconds(time)} if time else {}
        wanted = [cells[name] for name in (*numbers, *filter(None, [time]))]
        if label:
            text = f"nullif(trim({self._cell(label)}::VARCHAR), '')"
            wanted.append(f"CASE WHEN {text} IS NOT NULL THEN hash({text}) >> 11 END")
        query = ", ".join(f"coalesce(({x})::DOUBLE, 'nan') AS c{i}" for i, x in enumerate(wanted))
        arrays = [np.asarray(x) for x in self._table.project(query).fetchnumpy().values()]
        named = zip([*numbers, *filter(None, [time])], arrays, strict=False)
        if doubtful := {name: cells[name] for name, values in named if np.isnan(values).any()}:
            self._refuse_other_spellings(doubtful, time)
        if time and self._first_row and not self._config.time_format:
            self._refuse_guessed_dates(time, arrays[len(numbers)])
        return arrays

    def _cell(self, name: str) -> str:
        if self.names.count(name) > 1:
            raise InputError(f"it has more than one column named {name!r}")
        if name not in self.names:
            shown = ", ".join(map(repr, self.names[:MOST_NAMES_SHOWN]))
            raise InputError(
                f"it has no column {name!r}. Its first row, which must hold the names, has "
                f"{shown or 'nothing'}{' ...' * (len(self.names) > MOST_NAMES_SHOWN)}"
                f"{suggestion(name, self.names) or HOW_TO_FIND_NAMES}"
            )
        return f"#{self.names.index(name) + 1}"

    def _type(self, name: str) -> str:
        return str(self._table.types[self.names.index(name)])

    def _number(self, name: str) -> str:
        cell = self._cell(name)
        if self._type(name) != "VARCHAR":
            return f"try_cast({cell} AS DOUBLE)"
        # A point in a table with decimal commas may separate thousands, so it is made unreadable.
        text = f"translate({cell}, ',.', '.?')" if self._config.decimal_comma else cell
        truth = f"CASE lower(trim({cell})) WHEN 'true' THEN 1 WHEN 'false' THEN 0 END"
        return f"coalesce(try_cast({text} AS DOUBLE), {truth})"

    def _seconds(self, name: str) -> str:
        cell, kind = self._cell(name), self._type(name)
        if kind.startswith(("TIME", "DATE", "INTERVAL")):
            return f"epoch({cell})"
        if kind != "VARCHAR":
            return self._number(name)
        if spelling := self._config.time_format:
            return f"epoch(try_strptime({cell}, {duckdb.ConstantExpression(spelling)}))"
        return f"coalesce({self._number(name)}, epoch(try_cast({cell} AS TIMESTAMPTZ)))"

    def _refuse_guessed_dates(self, name: str, seconds: np.ndarray) -> None:
        """If no day is past the 12th, nothing says whether the day or the month comes first."""
        if not YEAR_LAST.match(text := str(self._first_row[self.names.index(name)])):
            return
        days = np.unique(seconds[np.isfinite(seconds)] // 86_400).astype(int).astype("M8[D]")
        if len(days) > 1 and (days - days.astype("M8[M]")).astype(int).max() < 12:
            raise InputError(
                f"{name!r} has dates such as {text!r}, whose day and month could be swapped. Give "
                "their order, as in --time-format '%d/%m/%Y %H:%M:%S'"
            )

    def _refuse_other_spellings(self, expressions: dict[str, str], time: str | None) -> None:
        """Dropping `3,5` or `1 200` as a bad value would quietly leave out part of a range."""
        firsts = []
        for name, value in expressions.items():
            pattern = r"\d" if name == time else LIKE_A_NUMBER
            text = f"{self._cell(name)}::VARCHAR"
            firsts.append(
                f"CASE WHEN {value} IS NULL AND regexp_matches({text}, '{pattern}') THEN {text} END"
            )
        query = ", ".join(f"{first} AS c{i}" for i, first in enumerate(firsts))
        rows = self._table.project(f"row_number() OVER () AS row, {query}")
        any_text = " OR ".join(f"c{i} IS NOT NULL" for i in range(len(firsts)))
        if not (found := rows.filter(any_text).limit(1).fetchall()):
            return
        row, *texts = found[0]
        name, text = next(pair for pair in zip(expressions, texts, strict=True) if pair[1])
        if name == time:
            advice = "a time. Give its spelling, as in --time-format '%d %b %Y %H:%M:%S'"
        elif self._config.decimal_comma:
            advice = "a number with a decimal comma. Save it with no units and no other separators"
        else:
            advice = "a plain number. Save it with no units and no separators of thousands"
            advice += ", or add --decimal-comma if that is what it has" * ("," in text)
        raise InputError(f"{name!r} in row {row} below the names is {text!r}, not {advice}")
