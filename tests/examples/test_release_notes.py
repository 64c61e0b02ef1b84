"""The example on the official MCP servers, which `npx` and `uvx` download."""

import os
import re
import sys
import tempfile

import pytest

from tests.examples.test_examples import said

pytestmark = pytest.mark.mcp_servers

JOB = """
notes = read_text_file(repo + "/{notes}").content
old = {old}
write_file(repo + "/CHANGELOG.md", "## 1.1\\n" + {kept} + old)
git_add(repo, ["CHANGELOG.md"])
git_commit(repo, "Release 1.1")
answer("Committed.")
"""
READ = 'read_text_file(repo + "/CHANGELOG.md").content'
NO_TODO = '"".join(line for line in notes.splitlines(True) if "TODO" not in line)'


def test_a_missing_file_and_a_refused_commit_are_mended(run_example, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)  # for uvx
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    programs = [
        JOB.format(notes="NOTES.md", old=READ, kept="notes"),
        JOB.format(notes="notes-1.1.md", old=READ, kept="notes"),
        JOB.format(notes="notes-1.1.md", old="old", kept=NO_TODO),
    ]

    def model(request):
        repo = re.search(r"In the repository (.+?), put", said(request))[1]
        return f"```python\nrepo = {repo!r}{programs.pop(0)}```"

    ran = run_example("release_notes.py", model)

    assert (ran.result.status, ran.result.final_answer) == ("completed", "Committed.")
    assert "no such file" in said(ran.requests[1])
    assert "must have no TODO line" in said(ran.requests[2])
    mended = "## 1.1\n- Search is faster.\n## 1.0\n- First release.\n"
    assert ran.git("show", "HEAD:CHANGELOG.md") == mended
    assert ran.git("log", "--format=%s").splitlines() == ["Release 1.1", "Release 1.0"]
    assert (ran.git("status", "--short"), len(ran.requests)) == ("", 3)
