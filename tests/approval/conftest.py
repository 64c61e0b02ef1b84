from tests.gate.conftest import _short_backoff, place  # noqa: F401
