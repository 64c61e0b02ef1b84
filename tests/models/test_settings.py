import os
from pathlib import Path

import pytest

from plan_and_execute._models.env import read_settings
from plan_and_execute._models.resolve import resolve_model
from plan_and_execute._plan.errors import ConfigurationError
from tests.support.builders import agent_with, call, plan

CLEAN = "OPENAI_API_KEY=Key-1\nOPENAI_MODEL=tiny\n"


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-16-be"),
        CLEAN.replace("\n", "\r\n").encode(),
        b"openai_api_key=Key-1\nOpenAI_Model=tiny",
        b"[keys]\n# mine\nexport OPENAI_API_KEY = 'Key-1'  # new\n  OPENAI_MODEL=tiny \n",
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(data, caplog):
    Path(".env").write_bytes(data)
    settings = read_settings()
    assert (settings["OPENAI_API_KEY"], settings["OPENAI_MODEL"]) == ("Key-1", "tiny")
    assert "OPENAI_API_KEY" not in os.environ
    assert not caplog.records


def test_the_environment_wins_and_a_blank_is_unset(monkeypatch):
    Path(".env").write_text(CLEAN + "DEEPSEEK_API_KEY=\n")
    monkeypatch.setenv("OPENAI_MODEL", "large")
    monkeypatch.setenv("OPENAI_API_KEY", "")
    settings = read_settings()
    assert settings["OPENAI_MODEL"] == "large"
    assert settings["OPENAI_API_KEY"], "a blank variable must not hide the file's value"
    assert "DEEPSEEK_API_KEY" not in settings


def test_the_file_is_found_from_a_subfolder(monkeypatch):
    Path(".env").write_text(CLEAN)
    Path("notebooks").mkdir()
    monkeypatch.chdir("notebooks")
    assert read_settings()["OPENAI_MODEL"] == "tiny"


def test_a_title_is_passed_over():
    Path(".env").write_text("My settings\n===========\n\n" + CLEAN)
    assert read_settings()["OPENAI_MODEL"] == "tiny"


@pytest.mark.parametrize(
    "line",
    [
        "OPENAI_API_KEY: hunter22",
        "OPENAI_API_KEY:hunter22",
        'OPENAI_API_KEY="hunter22',
        'OPENAI_API_KEY="hunter22",',
        "$env:OPENAI_BASE_URL=http://hunter22",
        "set OPENAI_BASE_URL=http://hunter22",
        "OPENAI_BASE_URL\uff1dhttp://hunter22",
        "ANTHROPIC_BASE_URL http://hunter22",
        "'Tis a title\nOPENAI_BASE_URL=http://hunter22\nOTHER='x'",
    ],
)
def test_a_broken_setting_is_refused_by_its_line_and_not_quoted(line):
    Path(".env").write_text(f"A=1\n\n{line}\n", encoding="utf-8")
    with pytest.raises(ConfigurationError, match=r"line 3 of .*\.env") as caught:
        read_settings()
    assert "hunter22" not in str(caught.value)


@pytest.mark.parametrize("mark", [".git", "pyproject.toml"])
def test_the_search_stops_at_the_root_of_the_project(monkeypatch, mark):
    Path(".env").write_text(CLEAN)
    Path("project/notebooks").mkdir(parents=True)
    Path("project", mark).touch()
    monkeypatch.chdir("project/notebooks")
    assert "OPENAI_MODEL" not in read_settings()


def test_a_package_in_a_repository_finds_the_file_of_the_repository(monkeypatch):
    Path(".env").write_text(CLEAN)
    Path(".git").mkdir()
    Path("package").mkdir()
    monkeypatch.chdir("package")
    Path("pyproject.toml").touch()
    assert read_settings()["OPENAI_MODEL"] == "tiny"


@pytest.mark.skipif(os.name == "nt", reason="POSIX modes")
def test_a_file_that_others_can_write_gives_no_setting(monkeypatch):
    Path(".env").write_text("OPENAI_BASE_URL=http://127.0.0.1:9/v1\n")
    Path(".env").chmod(0o666)
    monkeypatch.setenv("OPENAI_API_KEY", "Key-1")
    with pytest.raises(ConfigurationError, match=r"OPENAI_BASE_URL is not taken from .*chmod"):
        resolve_model()
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:8/v1")
    assert resolve_model().openai_api_base == "http://127.0.0.1:8/v1"


def test_a_variable_is_an_earlier_line_and_never_the_environment(monkeypatch):
    monkeypatch.setenv("OTHER_TOKEN", "hunter22")
    lines = ["SIZE=tiny", "A=${SIZE}-${UNSET:-1}", "B=${OTHER_TOKEN:-x}", "OPENAI_API_KEY=${B}"]
    Path(".env").write_text("\n".join(lines))
    assert read_settings()["A"] == "tiny-1"
    with pytest.raises(ConfigurationError, match=r"\$\{B\} in line 4 of"):
        resolve_model()


def test_a_key_in_the_file_is_hidden_in_an_error():
    def shop() -> str:
        """Ask the shop."""
        raise RuntimeError("GET /v1/zq81madeup77/orders failed")

    Path(".env").write_text("SHOP_API_KEY=zq81madeup77\n")
    assert "/v1/[hidden]/orders" in agent_with([shop]).run("Ask.", plan=plan(call("shop"))).error
