import pytest

from tests.temporal.driving import TemporalDrive


@pytest.fixture(autouse=True)
def no_temporal_settings(monkeypatch, tmp_path):
    """Whoever runs the tests may have a temporal.toml for a real server."""
    (tmp_path / "temporal.toml").touch()
    monkeypatch.setenv("TEMPORAL_CONFIG_FILE", str(tmp_path / "temporal.toml"))


@pytest.fixture
def drive():
    with TemporalDrive() as drive:
        yield drive
