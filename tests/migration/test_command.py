"""The `migrate` command, on scripts, notebooks and directories."""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from plan_and_execute._cli.migrate.command import run_migrate
from tests.compat.fakes import Move, Script, Task, ToolChatModel

OLD = "from langchain import OpenAI, LLMChain\n"
NEW = "from langchain_openai import OpenAI\nfrom langchain_classic.chains import LLMChain\n"

OLD_PROGRAM = [
    "from langchain.agents.tools import Tool\n"
    "from langchain.chat_models import ChatOpenAI\n"
    "from langchain.experimental.plan_and_execute import (\n"
    "    PlanAndExecute, load_agent_executor, load_chat_planner,\n"
    ")\n"
    "from langchain.llms.fake import FakeListLLM\n",
    'call = \'{"action": "Shout", "action_input": "roses"}\'\n'
    "llm = FakeListLLM(responses=['Plan:\\n1. Shout', call])\n"
    "tools = [Tool('Shout', str.upper, 'Shouts.', return_direct=True)]\n"
    "planner, executor = load_chat_planner(llm), load_agent_executor(llm, tools)\n"
    "answer = PlanAndExecute(planner=planner, executer=executor).run('Shout roses')\n",
]


def migrate(*paths, write=True):
    return run_migrate([str(path) for path in paths], write=write)


def notebook(*codes, as_lines=True, **style):
    cells = [{"cell_type": "markdown", "id": "intro", "metadata": {}, "source": [OLD, "玫瑰"]}]
    for number, code in enumerate(codes):
        source = code.splitlines(keepends=True) if as_lines else code
        blank = {"execution_count": None, "id": f"c{number}", "metadata": {}, "outputs": []}
        cells.append({"cell_type": "code", **blank, "source": source})
    return json.dumps({"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 5}, **style)


@pytest.fixture
def script(tmp_path):
    path = tmp_path / "old.py"
    path.write_text(OLD)
    return path


@pytest.fixture
def book(tmp_path):
    return tmp_path / "old.ipynb"


class TestScripts:
    def test_only_write_changes_a_file_and_only_once(self, script, capsys):
        assert migrate(script, write=False) == 0
        printed = capsys.readouterr().out
        assert f"-{OLD}+from langchain_openai" in printed and "--write" in printed
        assert script.read_text() == OLD
        script.chmod(0o751)
        assert migrate(script, script) == 0
        assert (script.read_text(), script.stat().st_mode & 0o777) == (NEW, 0o751)
        inode = script.stat().st_ino
        migrate(script)
        assert script.stat().st_ino == inode and "Changed 0 of 1 file" in capsys.readouterr().out

    @pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
    @pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "gbk", "latin-1"])
    def test_encoding_and_line_ends_are_kept(self, encoding, newline, script):
        def saved(imports):
            text = f"# coding: {encoding.removesuffix('-sig')}\n{imports}x = 'é'"
            return text.replace("\n", newline).encode(encoding)

        script.write_bytes(saved(OLD))
        assert migrate(script) == 0
        assert script.read_bytes() == saved(NEW)

    def test_packages_and_leftovers_are_named(self, script, capsys):
        script.write_text(
            "from langchain import SerpAPIWrapper, LLMMathChain\n\nimport langchain.x"
        )
        migrate(script)
        printed = capsys.readouterr().out
        assert "install google-search-results langchain-classic langchain-community nu" in printed
        assert f"{script}:4: " in printed

    def test_escapes_and_keys_do_not_reach_the_terminal(self, tmp_path, capsys):
        path = tmp_path / "a\x1b[2J.py"
        path.write_text("from langchain import OpenAI  # \x1b]0;x\x07 sk-abcdefghijkl\n")
        migrate(path, tmp_path / "\x1b[1m.py")
        printed = "".join(capsys.readouterr())
        assert "\\x1b]0;x" in printed and "\x1b" not in printed and "sk-abc" not in printed
        assert "\x1b]0;x\x07 sk-abcdefghijkl" in path.read_text()

    def test_a_failed_write_leaves_the_file_and_no_litter(self, script, monkeypatch, capsys):
        def refuse(*args):
            raise OSError(28, "No space left on device")

        monkeypatch.setattr(os, "fsync", refuse)
        assert migrate(script) == 1
        assert script.read_text() == OLD and os.listdir(script.parent) == [script.name]
        assert "No space left" in capsys.readouterr().err

    def test_without_langchain_community_the_result_is_the_same(self, script):
        script.write_text(
            "from langchain import SerpAPIWrapper\nfrom langchain.llms import Cohere\n"
        )
        code = (
            "import sys; sys.modules['langchain_community'] = None\n"
            "from plan_and_execute._cli.migrate.command import run_migrate\n"
            "run_migrate(sys.argv[1:], write=True)"
        )
        printed = subprocess.check_output([sys.executable, "-c", code, script], text=True)
        assert "langchain-community could not be checked" in printed
        assert script.read_text() == (
            "from langchain_community.utilities import SerpAPIWrapper\n"
            "from langchain_community.llms import Cohere\n"
        )

    def test_a_class_that_moved_is_named_without_langchain_community(self, script):
        old = (
            "from langchain.utilities import GoogleSearchAPIWrapper\n"
            "from langchain.chat_models import ChatVertexAI\n"
            "from langchain_community.vectorstores import Pinecone\n"
        )
        script.write_text(old)
        code = (
            "import sys; sys.modules['langchain_community'] = None\n"
            "from plan_and_execute._cli.migrate.command import run_migrate\n"
            "run_migrate(sys.argv[1:], write=True)"
        )
        printed = subprocess.check_output([sys.executable, "-c", code, script], text=True)
        for package in ("google-community", "google-vertexai", "pinecone"):
            assert f"Install langchain-{package} " in printed
        assert script.read_text() == old

    def test_pip_is_never_asked_for_this_package(self, script, capsys):
        script.write_text(
            "from langchain import OpenAI\nfrom langchain.experimental import PlanAndExecute"
        )
        migrate(script)
        assert "  pip install langchain-openai\nAn integration" in capsys.readouterr().out


class TestPaths:
    def test_a_directory_is_searched_but_not_its_environments(self, tmp_path):
        names = ["app/a.py", "env/b.py", ".venv/c.py", "x/site-packages/d.py", "app/notes.txt"]
        for name in [*names, "env/pyvenv.cfg"]:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(OLD)
        (tmp_path / "link.py").symlink_to(tmp_path / "env/b.py")
        assert migrate(tmp_path) == 0
        assert [name for name in names if (tmp_path / name).read_text() != OLD] == ["app/a.py"]

    def test_a_link_that_is_named_stays_a_link(self, script):
        link = script.with_name("link.py")
        link.symlink_to(script)
        migrate(link)
        assert link.is_symlink() and script.read_text() == NEW

    @pytest.mark.parametrize(
        ("name", "content", "reason"),
        [
            ("a.py", f"{OLD}def broken(:".encode(), "line 2"),
            ("a.py", f"{OLD}\0".encode(), "cannot parse"),
            ("a.py", OLD.encode("utf-16"), "Save it as UTF-8"),
            ("a.py", f"{OLD}\n\n# é".encode("latin-1"), "Save it as UTF-8"),
            ("a.py", b"#" * 5_000_001, "over 5 MB"),
            ("a.ipynb", notebook(OLD).encode()[:-9], "not valid JSON"),
            ("a.ipynb", b'{"worksheets": []}', "no list of cells"),
            ("a.ipynb", b'{"cells": [{"cell_type": "code", "source": 1}]}', "Cell 1"),
            ("a.txt", OLD.encode(), "not a Python script"),
        ],
        ids=range(9),
    )
    def test_a_bad_file_is_reported_and_left_whole(self, name, content, reason, script, capsys):
        bad = script.with_name(name)
        bad.write_bytes(content)
        assert migrate(bad, script) == 1
        assert reason in capsys.readouterr().err
        assert bad.read_bytes() == content and script.read_text() == NEW


class TestNotebooks:
    @pytest.mark.parametrize(
        "style",
        [
            {"indent": 1, "ensure_ascii": False},
            {"indent": "\t"},
            {"separators": (",", ":")},
            {"indent": 2, "as_lines": False, "ensure_ascii": False},
        ],
    )
    @pytest.mark.parametrize("newline", ["\n", "\r\n"])
    def test_only_the_changed_lines_differ(self, style, newline, book):
        def saved(imports):
            text = notebook(imports, "", f"# 花\n{imports}x = 1", **style)
            return text.replace("\n", newline).encode()

        book.write_bytes(saved(OLD))
        assert migrate(book) == 0
        assert book.read_bytes() == saved(NEW)

    @pytest.mark.parametrize(
        "around",
        [
            "!pip install langchain \\\n  openai\n%load_ext dotenv\n{}",
            "%%time\n{}files = !ls\nlen?\n",
            "%%writefile app.py\n{}",
            "pip install openai\n{}await main()",
            "for name in names:\n    !echo it's (\n{}x = (7\n  % 2)\n%env A=1",
        ],
    )
    def test_magics_are_kept(self, around, book):
        book.write_text(notebook(around.format(OLD)))
        migrate(book)
        assert book.read_text() == notebook(around.format(NEW))

    @pytest.mark.parametrize(
        "code", [f"%%bash\n{OLD}", f"{OLD}def (", f"%time {OLD}", "!pip install langchain==0.0.200"]
    )
    def test_a_cell_that_needs_a_person_is_reported(self, code, book, capsys):
        book.write_text(notebook(code, OLD, indent=1))
        migrate(book)
        assert book.read_text() == notebook(code, NEW, indent=1)
        assert "(cell 2):" in capsys.readouterr().out


class TestOldProgramsRun:
    @pytest.fixture(autouse=True)
    def community(self):
        pytest.importorskip("langchain_community")

    def test_script(self, script):
        script.write_text("".join(OLD_PROGRAM))
        with pytest.raises(ImportError):
            runpy.run_path(str(script))
        migrate(script)
        assert runpy.run_path(str(script))["answer"] == "ROSES"

    @pytest.mark.notebook
    def test_notebook(self, book):
        import nbclient
        import nbformat

        def run():
            ran = nbclient.execute(nbformat.read(book, as_version=4), kernel_name="python3")
            return ran.cells[-1].outputs[0]["data"]["text/plain"]

        book.write_text(notebook("%env SHOP=1\n" + OLD_PROGRAM[0], OLD_PROGRAM[1], "answer"))
        with pytest.raises(nbclient.exceptions.CellExecutionError, match="ModuleNotFoundError"):
            run()
        migrate(book)
        assert run() == "'ROSES'"


def test_the_migrated_example_runs():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/migrated_script.py"))
    lookup = Move("Look it up", "It is 25.", example["TOOLS"][0], "roses", "25 RMB")
    task = Task(example["QUESTION"], [lookup, Move("Divide", "Four bouquets.")])
    assert example["main"](ToolChatModel(script=Script(task))) == "Four bouquets."


@pytest.mark.parametrize("name", ["plan_and_execute.py", "app.py"])
def test_a_file_that_hides_the_package_is_reported(tmp_path, capsys, name):
    (tmp_path / "plan_and_execute.py").touch()
    (tmp_path / name).write_text("from langchain.experimental import PlanAndExecute\n")
    migrate(tmp_path / name)
    by_hand = capsys.readouterr().out.partition("Change by hand:")[2]
    assert f"{name}:1: " in by_hand and "plan_and_execute.py hides" in by_hand
