"""Fixtures for the providers' mocks."""

import pytest

from tests.runs.conftest import _short_backoff, drive, local  # noqa: F401


@pytest.fixture
def serve():
    mocks = []

    def start(kind, *script):
        mocks.append(kind(*script))
        return mocks[-1]

    yield start
    for mock in mocks:
        mock.close()
