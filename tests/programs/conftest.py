import pytest

from plan_and_execute._code import code_calls
from tests.gate.conftest import _short_backoff, place, store  # noqa: F401


@pytest.fixture
def eager_dry_runs(monkeypatch):
    """Make a dry run at every read, however quick."""
    monkeypatch.setattr(code_calls, "_PATIENCE_SECONDS", 0)
    monkeypatch.setattr(code_calls._BackOff, "left", lambda self, line: 0)
