"""Fixtures for the providers' mocks."""

import functools
from contextlib import ExitStack

import pytest

from tests.runs.conftest import _short_backoff, drive, local  # noqa: F401


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda kind, *script: stack.enter_context(kind(*script))


@pytest.fixture(autouse=True, scope="package")
def _one_botocore_loader():
    """Otherwise each Bedrock client reads the descriptions of AWS's services anew."""
    from botocore import session

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(session, "create_loader", functools.cache(session.create_loader))
        yield
