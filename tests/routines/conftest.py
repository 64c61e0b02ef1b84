import pytest

from tests.gate.conftest import _short_backoff, place, store  # noqa: F401
from tests.routines.office import Office


@pytest.fixture
def office():
    return Office()
