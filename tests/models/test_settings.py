import os
from pathlib import Path

import pytest

from plan_and_execute._models.env import read_settings
from plan_and_execute._plan.errors import ConfigurationError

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
