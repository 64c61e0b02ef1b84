import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from langchain_core.tools import ToolException

from plan_and_execute._plan.errors import ConfigurationError
from plan_and_execute._toolbox.toolbox import Toolbox
from plan_and_execute.tools import mcp_tools
from plan_and_execute.tools._mcp.config import ServerConfig, read_servers
from tests.support.builders import PATIENCE

SCRIPT = str(Path(__file__).with_name("mcp_server.py"))
SHOP = {"command": sys.executable, "args": [SCRIPT], "env": {"SHOP_LOGIN": "open-sesame"}}


def load(**servers):
    pytest.importorskip("fastmcp")
    return {tool.name: tool for tool in mcp_tools({"mcpServers": servers})}


@pytest.fixture(scope="module")
def tools():
    return load(shop=SHOP)


def test_one_session_serves_sync_async_and_a_running_loop(tools):
    async def from_a_loop():
        await tools["add"].ainvoke({"config": "b"})
        return tools["add"].invoke({"config": "c"})

    assert tools["add"].invoke({"config": "a"}) == ["a"]
    assert asyncio.run(from_a_loop()) == ["a", "b", "c"]
    assert asyncio.run(tools["pid"].ainvoke({})) == tools["pid"].invoke({})


def test_results_are_structured_else_text(tools):
    assert tools["verdict"].invoke({}) == {"result": "fine"}
    specs = Toolbox([tools["verdict"], tools["pid"]]).specs
    assert [spec.returns for spec in specs] == ["{result: str}", "int"]
    assert tools["greet"].invoke({}) == "你好"


def test_only_the_hint_makes_a_tool_read_only(tools):
    assert [name for name, tool in tools.items() if tool.metadata["read_only"]] == ["pid"]
    assert list(tools["add"].args) == ["config"]


def test_calls_overlap(tools):
    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(tools["meet"].invoke, [{}] * 4)) == [0, 1, 2, 3]


def test_errors_and_cancellation_keep_the_session(tools):
    before = tools["pid"].invoke({})
    with pytest.raises(ToolException, match=r"Out of stock; tried \[hidden\]"):
        tools["fail"].invoke({})
    with pytest.raises(ToolException, match="config"):
        tools["add"].invoke({})
    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(tools["hang"].ainvoke({}), 0.05))
    assert tools["pid"].invoke({}) == before


def test_a_server_that_died_is_started_again(tools):
    before = tools["pid"].invoke({})
    with pytest.raises(ToolException, match="unavailable"):
        tools["crash"].invoke({})
    assert tools["pid"].invoke({}) != before


def test_a_server_that_died_while_idle_is_started_for_the_next_call(tools):
    before = tools["pid"].invoke({})
    session = tools["pid"]._hold.session._session.result()
    os.kill(before, signal.SIGTERM)
    deadline = time.monotonic() + PATIENCE
    while session.client.session._dispatcher._running and time.monotonic() < deadline:
        time.sleep(0.01)
    assert tools["add"].invoke({"config": "a"}) == ["a"]


@pytest.mark.skipif(os.name != "posix", reason="hands a socket to a child")
def test_http_beside_stdio_with_the_same_tool_names():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        command = [sys.executable, SCRIPT, str(listener.fileno())]
        with subprocess.Popen(command, pass_fds=[listener.fileno()]) as remote:
            try:
                tools = load(near=SHOP, far={"url": url})
                assert tools["far_pid"].invoke({}) == remote.pid != tools["near_pid"].invoke({})
            finally:
                remote.kill()


@pytest.mark.skipif(os.name != "posix", reason="probes a process with signal 0")
def test_the_process_exits_quietly_and_takes_its_server_along(tmp_path):
    pytest.importorskip("fastmcp")
    path = tmp_path / "mcp.json"
    path.write_text(json.dumps({"mcpServers": {"shop": SHOP}}))
    code = (
        "import sys; from plan_and_execute.tools import mcp_tools\n"
        "tools = mcp_tools(sys.argv[1]); print(tools[0].invoke({}))"
    )
    done = subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    with pytest.raises(ProcessLookupError):
        os.kill(int(done.stdout), 0)


def test_a_server_that_does_not_start_says_why(tmp_path):
    with pytest.raises(ConfigurationError, match=r"'shop' could not be started with .*absent"):
        load(shop={"command": tmp_path / "absent"})
    code = "import os; exit('bad login ' + os.environ['SHOP_LOGIN'])"
    with pytest.raises(ConfigurationError, match=r"It wrote: bad login \[hidden\]"):
        load(shop={**SHOP, "args": ["-c", code]})


TYPED = """// my servers
{"MCPServers": {
  "shop": {"Command": "run", "args": ["--port", 80, 1.10,], "autoApprove": [], "cwd": null,
           "env": {"Login": "${SHOP_LOGIN}", "MODE": "${SHOP_MODE:-fast}", "DEBUG": true}},
  "old": {"command": "${NOT_SET}", "disabled": true}, /* retired */
  "far": {"serverUrl": "http://127.0.0.1/sse", "headers": {"X-Login": "${env:SHOP_LOGIN}"}},
}}"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_people_type_it(tmp_path, monkeypatch, encoding):
    monkeypatch.chdir(tmp_path)
    Path(".env").write_text("SHOP_LOGIN=abc")
    Path("mcp.json").write_text(TYPED, encoding, newline="\r\n")
    env = {"Login": "abc", "MODE": "fast", "DEBUG": "true"}
    assert read_servers("mcp.json") == [
        ServerConfig("shop", "run", ["--port", "80", "1.10"], env, os.getcwd()),
        ServerConfig("far", url="http://127.0.0.1/sse", headers={"X-Login": "abc"}, is_sse=True),
    ]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("absent.json", "Cannot read absent.json"),
        ('{"mcpServers": {}}', "not JSON text"),
        ({"mcpServers": {}}, "names no servers"),
        ({"servers": {"a": "python"}}, "'a': its settings must be an object"),
        ({"a": {"args": []}}, "either a 'command' or a 'url'"),
        ({"a": {"command": "x", "arg": []}}, "Is it 'args'"),
        ({"a": {"command": "x", "args": "-v x"}}, "must be a list"),
        ({"a": {"command": "x", "env": {"K": "${NOT_SET}"}}}, "NOT_SET is not set"),
        ({"a": {"url": "server.py"}}, "must begin with http"),
    ],
)
def test_a_wrong_configuration_is_explained(config, message):
    with pytest.raises(ConfigurationError, match=message):
        mcp_tools(config)
