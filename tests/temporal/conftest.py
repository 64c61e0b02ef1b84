import os

import pytest

from tests.temporal.driving import TemporalDrive


@pytest.fixture(autouse=True)
def no_temporal_settings(monkeypatch, tmp_path):
    """Whoever runs the tests may have settings for a real server."""
    for name in [name for name in os.environ if name.startswith("TEMPORAL_")]:
        monkeypatch.delenv(name)
    (tmp_path / "temporal.toml").touch()
    monkeypatch.setenv("TEMPORAL_CONFIG_FILE", str(tmp_path / "temporal.toml"))


@pytest.fixture
def drive():
    with TemporalDrive() as drive:
        yield drive
