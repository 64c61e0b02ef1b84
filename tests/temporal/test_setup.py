"""What can go wrong before a server is reached."""

import socket
import subprocess
import sys

import pytest

from plan_and_execute import ConfigurationError, RunError
from plan_and_execute.temporal import TemporalClient, TemporalWorker
from tests.temporal.agents import served


@pytest.fixture
def nowhere():
    """A port that is ours, and on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


def test_without_the_extra_the_import_names_the_install_command():
    done = python("import sys; sys.modules['temporalio'] = None; import plan_and_execute.temporal")
    assert 'pip install "temporalio>=' in done.stderr


def test_a_client_loads_neither_agents_nor_a_database():
    done = python("import sys, plan_and_execute.temporal; print(*sys.modules)")
    assert {"temporalio", "langgraph", "sqlalchemy"} & set(done.stdout.split()) == {"temporalio"}


def test_an_unreachable_server_is_named(nowhere):
    with pytest.raises(RunError, match=f"Cannot reach Temporal at {nowhere}"):
        TemporalClient(nowhere).run("task")
    with pytest.raises(RunError, match=f"Cannot reach Temporal at {nowhere}"):
        TemporalWorker(served, nowhere).run()


def test_settings_come_from_the_arguments_then_the_sdks_own(monkeypatch, tmp_path):
    def where(*given, **named):
        return str(TemporalWorker(served, *given, **named))

    assert where() == "task queue 'plan-and-execute' in 'default' at localhost:7233"
    (tmp_path / "temporal.toml").write_text('[profile.default]\naddress = "127.0.0.1:1"\n')
    monkeypatch.setenv("TEMPORAL_NAMESPACE", "shop")
    monkeypatch.setenv("TEMPORAL_TASK_QUEUE", "orders")
    assert where() == "task queue 'orders' in 'shop' at 127.0.0.1:1"
    assert where("[::1]:2", namespace="n", task_queue="q") == "task queue 'q' in 'n' at [::1]:2"


def test_damaged_settings_are_named(tmp_path, nowhere):
    (tmp_path / "temporal.toml").write_text("[profile.default\n")
    with pytest.raises(ConfigurationError, match="settings cannot be read"):
        TemporalClient(nowhere)


@pytest.mark.parametrize("address", ["", "localhost", "http://localhost:7233", 7233])
def test_an_address_is_a_host_and_a_port(address):
    with pytest.raises(ConfigurationError, match="HOST:PORT"):
        TemporalClient(address)


@pytest.mark.parametrize("options", [{"max_jobs": 0}, {"grace": -1}, {"task_queue": " "}])
def test_a_workers_options_are_checked(nowhere, options):
    with pytest.raises(ConfigurationError, match=next(iter(options))):
        TemporalWorker(served, nowhere, **options)


def test_what_cannot_be_sent_is_refused_before_connecting(nowhere):
    client = TemporalClient(nowhere)
    with pytest.raises(ConfigurationError, match="too large for Temporal"):
        client.run("task", inputs={"text": "x" * 2_000_000})
    with pytest.raises(ConfigurationError, match="The decision is too large"):
        client.resume("run", "x" * 2_000_000)
    with pytest.raises(RunError, match=r"type object \(at value.thing\)"):
        client.run("task", inputs={"thing": object()})
    with pytest.raises(ConfigurationError, match="run_id"):
        client.run("task", run_id="")
