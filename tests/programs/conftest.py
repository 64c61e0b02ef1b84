import pytest

from plan_and_execute._code import code_calls
from tests.gate.conftest import _short_backoff, place, store  # noqa: F401


@pytest.fixture
def eager_scouts(monkeypatch):
    """Look ahead at every read, however quick."""
    monkeypatch.setattr(code_calls, "_PATIENCE_SECONDS", 0)
