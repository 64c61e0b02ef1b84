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
        b"My settings\n===========\n\n" + CLEAN.encode(),
        b"'Tis a title\n" + CLEAN.encode() + b"OTHER='x'\n",
        b"[keys]\n# mine\nexport OPENAI_API_KEY = 'Key-1'  # new\n  OPENAI_MODEL=tiny \n",
        b'OPENAI_API_KEY="Key-1",\nOPENAI_MODEL=tiny, # for now\n',
        "OPENAI_API_KEY=“Key-1”\nOPENAI_MODEL=tiny\u00a0\n".encode(),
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


@pytest.mark.parametrize(
    "line", ["OPENAI_API_KEY: hunter22", 'OPENAI_API_KEY="hunter22', "OPENAI_API_KEY:hunter22"]
)
def test_a_broken_setting_is_named_but_not_quoted(line):
    Path(".env").write_text(f"A=1\n{line}\n")
    with pytest.raises(ConfigurationError, match=r"OPENAI_API_KEY on line 2") as caught:
        read_settings()
    assert "hunter22" not in str(caught.value)
