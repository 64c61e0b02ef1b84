from tests.runs.conftest import _short_backoff, drive, local  # noqa: F401
