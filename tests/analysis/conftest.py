from tests.gate.conftest import _short_backoff, place  # noqa: F401
from tests.runs.conftest import local  # noqa: F401
from tests.storage.locations import store_location  # noqa: F401
