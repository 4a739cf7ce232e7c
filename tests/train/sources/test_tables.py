"""Tables as historians, pandas and spreadsheets save them."""

from datetime import datetime, timedelta

import duckdb
import numpy as np
import pytest

import bdq
from bdq.train import train
from bdq.train.config import resolve
from bdq.train.sources.logs import read_log

NAMES = ["stamp", "batch", "LT.1", 'a "level"; DROP', "P1", "score"]
COLUMNS = {"observations": NAMES[2:4], "actions": ["P1"], "reward": "score", "time": "stamp"}
START = datetime(2025, 1, 31, 23, 59, 30)


def rows_of(spelling="%Y-%m-%d %H:%M:%S"):
    """12 rows 5 s apart, in two batches, with a gap of a minute before the ninth."""
    times = [START + timedelta(seconds=5 * i + 60 * (i >= 8)) for i in range(12)]
    return [
        [time.strftime(spelling), "AB"[i >= 4], f"{i}.5", f"-{i}.25", f"3.{i:02}", "1.0"]
        for i, time in enumerate(times)
    ]


def text_of(rows, separator=",", names=NAMES):
    header = ['"{}"'.format(name.replace('"', '""')) for name in names]
    return "".join(separator.join(row) + "\n" for row in [header, *rows])


def changed(*cells):
    rows = rows_of()
    for row, column, text in cells:
        rows[row][column] = text
    return text_of(rows)


@pytest.fixture
def read(tmp_path):
    def read(content, name="relevé [1].csv", **settings):
        path = tmp_path / name
        if content is not None:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_log(resolve({"dataset": path, "threads": 1, **COLUMNS, **settings}))

    return read


def check_is_clean(log):
    assert log.spec.observation_names == tuple(NAMES[2:4])
    assert (log.spec.joint_names, log.spec.control_period) == (("P1",), 5)
    assert log.observations.tolist() == [[i + 0.5, -i - 0.25] for i in range(12)]
    assert log.actions[:, 0] == pytest.approx(3 + np.arange(12) / 100)
    assert np.flatnonzero(~log.leads_on).tolist() == [7, 11]
    assert log.mean_return == 6


CLEAN = text_of(rows_of())
FORMS = {
    "clean": (CLEAN, {}),
    "semicolons": (text_of(rows_of(), ";"), {}),
    "tabs": (text_of(rows_of(), "\t"), {}),
    "windows": ("\ufeff" + CLEAN.replace("\n", "\r\n"), {}),
    "title": ("Line 4, exported today\n" + CLEAN, {}),
    "notes": ("# Exported today\n# By line 4\n" + CLEAN, {}),
    "empty rows": (text_of([*rows_of()[:3], [""] * 6, *rows_of()[3:]]) + "\n\n", {}),
    "newest first": (text_of(rows_of()[::-1]), {}),
    "day first": (text_of(rows_of("%d/%m/%Y %H:%M:%S")), {}),
    "time zone": (text_of(rows_of("%Y-%m-%dT%H:%M:%S+02:00")), {}),
    "named month": (text_of(rows_of("%d %b '%y %X")), {"time_format": "%d %b '%y %H:%M:%S"}),
    "decimal comma": (
        text_of([[cell.replace(".", ",") for cell in row] for row in rows_of()], ";"),
        {"decimal_comma": True},
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_clean_files_log(read, form):
    check_is_clean(read(FORMS[form][0], **FORMS[form][1]))


def test_parquet_gives_the_same(read, tmp_path):
    (tmp_path / "log.csv").write_text(CLEAN)
    duckdb.read_csv(str(tmp_path / "log.csv")).write_parquet(str(tmp_path / "log.parquet"))
    check_is_clean(read(None, "log.parquet"))


def test_episodes_end_at_labels_gaps_and_terminations(read):
    assert read(CLEAN, episode="batch").episodes.tolist() == [0] * 4 + [1] * 4 + [2] * 4
    rows = [[*row, str(i == 1)] for i, row in enumerate(rows_of())]
    log = read(text_of(rows, names=[*NAMES, "trip"]), terminated="trip")
    assert log.episodes.tolist() == [0] * 2 + [1] * 6 + [2] * 4
    assert np.flatnonzero(~log.transitions).tolist() == [7, 11]


def test_units_whose_rows_alternate_are_taken_apart(read):
    rows = [[row[0], unit, *row[2:]] for row in rows_of()[:4] for unit in "AB"]
    log = read(text_of(rows), episode="batch")
    assert log.observations[:, 0].tolist() == [0.5, 1.5, 2.5, 3.5] * 2


@pytest.mark.parametrize("cell", ["", "NaN", "Bad Input", "#DIV/0!", "-9999", "inf", "3.4e38"])
def test_a_bad_cell_drops_its_row_and_no_step_leads_across_it(read, cell, caplog):
    log = read(changed((2, 2, cell), (5, 4, cell)))
    assert log.observations[:, 0].tolist() == [i + 0.5 for i in range(12) if i not in (2, 5)]
    assert log.observations[~log.leads_on, 0].tolist() == [1.5, 4.5, 7.5, 11.5]
    assert log.episode_count == 2
    assert "dropped 2 of 12 rows" in caplog.text
    assert "1 in 'LT.1' (first in row 3)" in caplog.text


def test_a_code_is_kept_where_a_count_passes_through_it_and_others_can_be_named(read):
    assert len(read(changed((2, 2, "9999"), (3, 2, "9998")))) == 12
    assert len(read(changed((2, 2, "-1")), bad_values=[-1])) == 11


@pytest.mark.parametrize(
    ("content", "settings", "cause"),
    [
        (FORMS["decimal comma"][0], {}, "'LT.1' in row 1 .* '0,5'.*--decimal-comma"),
        (CLEAN, {"decimal_comma": True}, "'LT.1' in row 1 .* '0.5'"),
        (changed((6, 4, "3.1 V")), {}, "'P1' in row 7 .* '3.1 V', not a plain number"),
        (FORMS["named month"][0], {}, "'stamp' in row 1 .*--time-format"),
        (text_of(rows_of("%Y-%m-%d %H:%M")), {}, "no later 'stamp'"),
        (CLEAN, {"reward": "scor"}, "no column 'scor'.*did you mean 'score'"),
        (CLEAN.replace("batch", "P1"), {}, "more than one column named 'P1'"),
        ("Line 4,,,,,\n" + CLEAN, {}, "first row, which must hold the names, has 'Line 4'"),
        (CLEAN.encode("utf-16"), {}, "UTF-8"),
        (text_of([]), {}, "no rows"),
        (changed(*((i, 5, "") for i in range(7))), {}, "7 of 12 rows .* 7 in 'score'"),
        (changed((6, 4, "45")), {"action_bounds": (0, 10)}, "'P1' in row 7 .* 45, far outside"),
        (changed(*((i, 2, f"1000000.0{i}") for i in range(12))), {}, "LT.1.*round its changes"),
        (changed(*((i, 0, f"17{i:02}000000000") for i in range(12))), {}, "not in seconds"),
        (changed(*((i, 0, f"{45_000 + i / 1440}") for i in range(12))), {}, "spreadsheet's days"),
        (text_of(rows_of("%m/0%w/%Y %X")), {}, "'01/05/2025 .* day and month could be swapped"),
        (CLEAN, {"observations": ["P1"]}, "'P1' is an action"),
        (CLEAN, {"actions": []}, "give --observations and --actions"),
        (None, {}, "no such file"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_what_cannot_be_read_is_named(read, content, settings, cause):
    with pytest.raises(bdq.ConfigError, match=cause):
        read(content, **settings)


def test_one_wild_action_does_not_become_a_bound(read):
    rows = [[str(i), "A", "1", "2", f"3.{i}", "0"] for i in range(400)]
    rows[70][4] = "8888"
    with pytest.raises(bdq.ConfigError, match=r"'P1' in row 71 .* 8888.*--bad-values"):
        read(text_of(rows))


def test_a_log_without_rewards_is_for_cloning_and_leaves_no_folder(tmp_path):
    (tmp_path / "log.csv").write_text(CLEAN)
    settings = {"dataset": tmp_path / "log.csv", **COLUMNS, "reward": None, "progress": False}
    with pytest.raises(bdq.ConfigError, match=r"no rewards.*--algo clone"):
        train(out=tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()
    spec = train(out=tmp_path / "run", algo="clone", steps=1, hidden=[8], **settings).spec()
    assert spec.provenance["dataset"] == "log.csv"
    assert np.ravel(spec.action_bounds) == pytest.approx([3, 3.11])


def test_a_policy_is_judged_without_the_bad_values_that_it_was_trained_without(read, tmp_path):
    path = tmp_path / "log.csv"
    learned = read(changed((5, 2, "-1")), path.name, bad_values=[-1])
    settings = {"algo": "clone", "steps": 1, "hidden": [8], "bad_values": [-1], **COLUMNS}
    spec = train(out=tmp_path / "run", dataset=path, **settings).spec()
    assert len(read_log(resolve({"dataset": path}), spec)) == len(learned) == 11


def test_the_state_follows_the_logged_actions_and_starts_again_after_a_gap(read):
    log = read(CLEAN, history=3, smoothing=0.5, action_bounds=(0, 10))
    past = [3.02, 3.01, 1, -1, 1, -1]  # two actions, and the changes over the last two steps
    assert log.stored_rows[3] == pytest.approx([3.5, -3.25, *past, 0])
    assert log.stored_rows[9] == pytest.approx([9.5, -9.25, 3.08, 0, 1, -1, 0, 0, 0])
