"""Set up a virtual environment in this checkout, if need be, and use it.

python3 dev.py run "a task" [options]    the plan-and-execute command
python3 dev.py test [options]            the tests
"""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
EXTRAS = "analysis,community,local,mcp,notebook,postgres,tavily,temporal,test"


def succeeds(*command: object) -> bool:
    # Standard output is kept for the answer, and standard input for the task.
    ran = subprocess.run(list(map(str, command)), stdin=subprocess.DEVNULL, stdout=sys.stderr)
    return ran.returncode == 0


def set_up() -> None:
    stamp = VENV / "installed"
    wanted = hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + bytes(ROOT)).hexdigest()
    if stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"Installing into {VENV}, once.", file=sys.stderr)
    if not succeeds(sys.executable, "-m", "venv", VENV):
        sys.exit("error: Python cannot make a virtual environment. On Debian, add python3-venv.")
    pip = (PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check")
    uv = (PYTHON, "-m", "uv", "pip", "install", "--quiet", "--compile-bytecode", "--python", PYTHON)
    project = ("--editable", f"{ROOT}[{EXTRAS}]")
    # uv is many times faster, but only pip knows the mirror in a pip.conf.
    if not (succeeds(*pip, "uv") and succeeds(*uv, *project)) and not succeeds(*pip, *project):
        sys.exit("error: The installation failed. See the messages above.")
    stamp.write_text(wanted)


def main() -> int:
    command, *arguments = sys.argv[1:] or [""]
    if command not in ("run", "test"):
        sys.exit(__doc__)
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("error: This needs Python 3.11 or later.")
    set_up()
    if command == "test":
        os.chdir(ROOT)
    module = ["plan_and_execute"] if command == "run" else ["pytest", "-q", "-n", "auto"]
    words = [str(PYTHON), "-m", *module, *arguments]
    if os.name != "nt":
        os.execv(PYTHON, words)  # so that Ctrl-C reaches it alone
    return subprocess.call(words)


if __name__ == "__main__":
    sys.exit(main())
