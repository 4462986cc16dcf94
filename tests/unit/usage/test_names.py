import pytest

from gpuwarden.cli.usage import FIGURES, csv_rows, spreadsheet_text, table
from gpuwarden.model.labels import MOST_LABELS, kept_labels


@pytest.mark.parametrize(
    "name", ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "007", "1e5", "TRUE", "mar-1", "'a", "\uff1d1"]
)
def test_a_name_that_a_spreadsheet_would_change_is_quoted(name):
    assert spreadsheet_text(name) == f"'{name}"


def test_a_name_stays_in_its_cell():
    assert spreadsheet_text("a\n=1") == "a\\n=1"
    assert spreadsheet_text("a;=1") == "a;'=1"
    assert [spreadsheet_text(name) for name in ("mary2", "may", "zoë")] == ["mary2", "may", "zoë"]


def test_unknown_is_not_zero_and_names_cannot_steer_a_terminal():
    row = dict.fromkeys(FIGURES) | {"name": "\x1b[2J", "owner": "a\nb", "uid": 1, "index": None}
    report = {"by": "tenant", "rows": [row], "rest": None, "total": row}
    assert table(report)[2].split() == ["\\x1b[2J", "a\\nb", *"????????"]
    assert list(csv_rows(report))[1][4:] == [""] * len(FIGURES)


def test_peoples_labels_are_kept_before_automatic_ones():
    flood = {f"io.k{n}": "" for n in range(100)}
    kept = kept_labels(flood | {"example.com/team": "\ud800", "long": "x" * 200})
    assert len(kept) == MOST_LABELS
    assert kept["example.com/team"] == "\\ud800"
    assert "long" not in kept
