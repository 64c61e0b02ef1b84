import runpy
from pathlib import Path

from tests.examples.conftest import EXAMPLES


def kept():
    return {path: path.read_text() for path in Path("routines").rglob("*") if path.is_file()}


def test_only_the_first_request_of_each_kind_writes_a_routine(capsys):
    day = runpy.run_path(str(EXAMPLES / "support_desk.py"))
    printed = capsys.readouterr().out

    assert ["def " in reply for reply in day["replies"]] == [True] * 2 + [False] * 4
    assert printed.count("The model called") == 4 and "We have no order for bo@" in printed
    assert "with 0 model calls:\n  Order 1045 is cancelled, and 9.99 is refunded." in printed
    cancelled = [order["id"] for order in day["ORDERS"] if order["status"] == "cancelled"]
    assert cancelled == ["1042", "1044", "1045"]
    files = kept()
    assert {p.stem for p in files if p.suffix == ".py"} == day["FUNCTIONS"].keys()
    assert "example.com" not in str(files) and "1042" not in str(files)

    next_day = runpy.run_path(str(EXAMPLES / "support_desk.py"))
    assert not any("def " in reply for reply in next_day["replies"]) and kept() == files
