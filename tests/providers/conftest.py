"""Fixtures for the providers' mocks."""

from contextlib import ExitStack

import pytest

from tests.runs.conftest import _short_backoff, drive, local  # noqa: F401


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda kind, *script: stack.enter_context(kind(*script))
