from tests.gate.conftest import _short_backoff, place  # noqa: F401
from tests.runs.conftest import local  # noqa: F401
