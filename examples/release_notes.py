"""Write release notes and commit them, on the official filesystem and git MCP servers.

The job has two snags: the notes are not where the task says, and a pre-commit hook refuses a line
of them. Needs git, `npx`, `uvx` and the `mcp` extra. It works in a temporary repository.
"""

import os
import re
import subprocess
import tempfile
from pathlib import Path

from plan_and_execute import create_plan_and_execute_agent
from plan_and_execute.tools import mcp_tools

FILES_SERVER = "@modelcontextprotocol/server-filesystem@2026.8.31"
GIT_SERVER = "mcp-server-git@2026.10.19"
HOOK = """#!/bin/sh
if git grep --cached TODO CHANGELOG.md >&2; then
    echo "CHANGELOG.md must have no TODO line." >&2
    exit 1
fi
"""

repo = Path(tempfile.mkdtemp(prefix="release-notes-")).resolve()


def git(*words):
    return subprocess.check_output(["git", "-C", repo, *words], text=True)


git("init", "--quiet")
git("config", "user.name", "Example")
git("config", "user.email", "example@example.com")
(repo / "CHANGELOG.md").write_text("## 1.0\n- First release.\n")
(repo / "notes-1.1.md").write_text("- Search is faster.\n- TODO: ask Ann about export.\n")
git("add", ".")
git("commit", "--quiet", "--message", "Release 1.0")
hook = repo / ".git/hooks/pre-commit"
hook.write_text(HOOK, newline="\n")
hook.chmod(0o755)

# A server does not get your environment, and `npx` and `uvx` may need some of it to download one.
network = {k: v for k, v in os.environ.items() if re.search("(?i)_proxy$|_cert|^uv_|^npm_", k)}
servers = {
    "files": {"command": "npx", "args": ["--yes", FILES_SERVER, repo], "env": network},
    "git": {"command": "uvx", "args": [GIT_SERVER, "--repository", repo], "env": network},
}

agent = create_plan_and_execute_agent(mcp_tools(servers), plan_format="python", verbose=True)
result = agent.run(
    f"In the repository {repo}, put the notes from NOTES.md at the top of CHANGELOG.md, "
    "under the heading 1.1, and commit it."
)
print(result.pause.message if result.pause else result.final_answer or result.error)
print(f"\nCHANGELOG.md as committed in {repo}:\n{git('show', 'HEAD:CHANGELOG.md')}")
