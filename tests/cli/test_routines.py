from pathlib import Path

from plan_and_execute._cli import commands
from tests.cli.test_command import PAY, command  # noqa: F401

PAY_DAYS = '''
from datetime import date

def pay_days(code: str, since: date, days: int = 1):
    """Pay for some days."""
    return pay(f"{code.zfill(4)} {since.year} {days + 1}")
'''
ROUTINE = ["--tools", "paying.py", "--plan", "pay_days.py", "--input", "code=12"]


def test_a_routines_file_takes_typed_inputs_and_no_model(command):  # noqa: F811
    Path("pay_days.py").write_text(PAY_DAYS)
    code, out, _ = command(*ROUTINE, "--input", "since=2025-03-01", "--input", "days=2")
    assert (code, out) == (0, "paid 0012 2025 3\n")
    code, _, err = command(*ROUTINE)
    assert code == 1 and "needs a value in inputs for since" in err


def test_no_confirm_is_confirm_false(command, monkeypatch):  # noqa: F811
    given, real = [], commands.in_this_process
    monkeypatch.setattr(commands, real.__name__, lambda *a, **k: given.append(k) or real(*a, **k))
    assert command(*PAY, "--no-confirm")[0] == 0 and given[0]["confirm"] is False
    assert "either" in command(*PAY, "--no-confirm", "--confirm-all")[2]


def test_routines_are_kept_in_a_folder_and_called_again(command):  # noqa: F811
    flags = ["--tools", "paying.py", "--routines", "kept"]
    function = 'def settle(amount):\n    """Settle a bill."""\n    return pay(amount)\n'
    assert command("Please pay 12.", *flags, replies=[function + 'answer(settle("12"))'])[0] == 0
    assert Path("kept/settle.py").read_text() == function.replace("amount)", "amount: str)", 1)
    code, out, err = command("Please pay 30.", *flags, replies=['answer(settle("30"))'])
    assert (code, out) == (0, "paid 30\n") and "Used the routine settle" in err


def test_a_pause_that_nobody_decides_names_the_commands_own_flag(command):  # noqa: F811
    Path("logs.py").write_text('def log() -> str:\n    "Read."\n    return "ERROR: disk full"\n')
    Path("count.py").write_text('def count():\n    "Count."\n    return len(log())\n')
    code, _, err = command("--tools", "logs.py", "--plan", "count.py", "--no-confirm", "--quiet")
    assert (code, '"done" does not make it' in err, "Done()" in err) == (1, True, False), err
