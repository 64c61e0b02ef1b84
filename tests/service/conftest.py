from tests.gate.conftest import _short_backoff, place  # noqa: F401
from tests.runs.conftest import drive, local  # noqa: F401
