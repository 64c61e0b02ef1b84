"""Which results are surprises, and what code does with a result."""

import pytest
from pydantic import BaseModel

from plan_and_execute._plan.python.uses import uses_of
from plan_and_execute._plan.surprises import gist, is_surprise, leaves_doubt, says_nothing_matches
from plan_and_execute._plan.tools import ToolSpec

READ, EFFECT = ToolSpec("t", read_only=True), ToolSpec("t")
PROSE = "The quick brown fox jumps over the lazy dog. " * 20


class Booking(BaseModel):
    success: bool


ERRORS = [
    # LangChain's file and SQL toolkits, and Tavily.
    "Error: no such file or directory: missing.txt",
    "Error: [Errno 2] No such file or directory: '/data/no-such-folder/a.log'",
    "Error: Access denied to file_path: ../x. Permission granted exclusively to the current one",
    'Error: (sqlite3.OperationalError) near "Neil": syntax error\n[SQL: UPDATE t SET ' + PROSE,
    "Error: (sqlite3.OperationalError) no such column: x\n[SQL: SELECT x FROM t " + PROSE * 9,
    "Error: table_names {'order'} not found in database",
    "No files found for pattern *.md in directory .",
    "HTTPError('432 Client Error:  for url: https://api.example.com/search')",
    "No search results found for 'x'. Suggestions: Remove time_range argument.",
    {"error": "Error 432: This request exceeds your plan's set usage limit."},
    # The official MCP servers.
    "ENOENT: no such file or directory, open '/data/missing.txt'",
    "Access denied - path outside allowed directories: /etc/hosts not in /data",
    "MCP error -32602: Input validation error: " + PROSE,
    "Error processing mcp-server-time query: Invalid timezone: " + PROSE,
    "Cmd('git') failed due to: exit code(1)",
    "fatal: not a git repository (or any of the parent directories): .git",
    "Entity with name Ann not found",
    "Failed to fetch https://example.com/x - status code 404",
    # HTTP bodies.
    "403 Forbidden",
    "<html><head><title>502 Bad Gateway</title></head><body>" + PROSE * 9,
    '{"message": "Not Found", "documentation_url": "https://example.com", "status": "404"}',
    '{"detail": "Not authenticated", "status_code": 401}',
    {"errors": [{"message": "Field 'x' is unknown"}], "data": None},
    {"errcode": 40001, "errmsg": "bad credential"},
    {"code": 500, "msg": "oops"},
    {"status": "error"},
    # Refusals.
    {"ok": False},
    '{"ok": false, "error": "channel_not_found"}',
    [{"error": "quota"}],
    Booking(success=False),
    "Card declined.",
    "Sorry, that room is taken.",
    "Order A7 does not exist",
    "Traceback (most recent call last):\n" + PROSE * 9,
    "错误：文件不存在",
    "余额不足",
    "未找到该订单",
    "发送email失败",
    {"状态": "失败"},
    {"payment_id": "p1", "payment_status": "declined"},
    {"outcome": "failed"},
    {"status": "fail"},
    "No 2-bed rooms available",
    "PERMISSION_DENIED",
    "NotFound",
    "KeyError('x')",
    "Command exited with code 1",
    "Rate limit exceeded. " + PROSE,
    {"exit_code": 1, "stdout": ""},
    {"errorMessage": "x"},
    {"data": {"error": "denied"}},
    {"content": "No matches found"},
    (False, "Too late"),
]
FINE = [
    "Invoice no. 12 was sent.",
    "",
    "ok",
    "MESSAGE_SENT",
    "ORDER_PLACED",
    {"id": 1, "status": "pending_payment"},
    {"sent": 3, "failed": 0},
    "Saved. No further action is required.",
    {"exit_code": 0, "stdout": ""},
    "File moved successfully from a.log to b/a.log.",
    "[(1, 'Ann')]",
    "0 errors",
    "Finished with no errors.",
    "12 passed, 0 failed",
    "errors: 0",
    "导入完成，0个错误",
    "已发送",
    "The terror of the seas",
    PROSE + "Error: not found. " + PROSE,
    "Error handling in Python\n\n" + PROSE,
    {"error": None, "rows": []},
    '{"error": null}',
    {"ok": True, "errors": []},
    {"errcode": 0, "errmsg": "ok"},
    {"status": 200},
    {"title": "Login failed"},
    Booking(success=True),
    404,
    True,
    None,
    [],
]


@pytest.mark.parametrize("tool", [READ, EFFECT], ids=["read", "effect"])
def test_errors_and_refusals_are_told_from_other_results(tool):
    assert [value for value in ERRORS if not is_surprise(value, tool)] == []
    assert [value for value in FINE if is_surprise(value, tool)] == []


@pytest.mark.parametrize(
    "value",
    [
        False,
        "ERROR: " + PROSE * 9,
        {"id": 7, "status": "failed"},
        [{"status": "failed"}, {"status": "paid"}],
        "Message not sent",
        "You don't have access",
        "No rows were updated.",
        "slot_taken",
        "Only 2 left in stock.",
        "Sold out",
        "Mailbox full",
        "0 rows updated",
        {"status": "requires_payment_method"},
        "未能发送邮件",
        {"sent": False},
        {"sent": 0, "failed": 3},
        {"order": {"error": "closed"}},
        "The booking was not made. " + PROSE,
        "To example.com:a.git\n ! main -> main\nerror: failed to push\n" + PROSE,
        "Commit: 1a\nAuthor: Ann\nMessage: Error: handling fixed",
    ],
)
def test_what_is_data_from_a_read_is_bad_news_from_an_effect(value):
    assert is_surprise(value, EFFECT) and not is_surprise(value, READ)
    assert not is_surprise(value, ToolSpec("read_file"))
    assert is_surprise(value, ToolSpec("get_or_create"))


def test_rows_that_a_select_gives_are_data():
    rows = "[('nib', 'not for sale')]"
    assert not is_surprise(rows, EFFECT, ["SELECT name, note\nFROM parts;"])
    assert is_surprise(rows, EFFECT, ["select 1 from parts; delete from parts"])
    assert is_surprise("Error: no such table: parts", EFFECT, ["select 1 from parts"])


def test_a_result_that_repeats_an_argument_is_judged_by_the_rest():
    assert not is_surprise("Created ticket: Login failed", EFFECT, ["Login failed"])
    assert is_surprise("Could not create ticket: Login failed", EFFECT, ["Login failed"])
    assert is_surprise("Error: the service is down", READ, ["error"])


def test_a_records_false_field_is_news_if_the_tool_was_to_make_it_true():
    assert is_surprise({"id": "A", "refunded": False}, ToolSpec("refund_order"))
    assert not is_surprise({"id": "A", "refunded": False}, ToolSpec("create_order"))


def test_what_a_tool_is_for_is_no_news():
    assert not is_surprise("Request 7 rejected.", ToolSpec("reject_request"))
    assert not is_surprise("Request 7 denied.", ToolSpec("close", "Deny a request."))
    assert is_surprise("Request 7 was not rejected.", ToolSpec("reject_request"))
    assert is_surprise("Card declined.", ToolSpec("pay", "Pay. Says so if the card is declined."))
    assert is_surprise("Payment failed.", ToolSpec("retry_failed_payment"))


@pytest.mark.parametrize("text", ["No events found.", "No matching events found", "No results"])
def test_a_word_of_the_tools_name_does_not_hide_the_rest(text):
    assert is_surprise(text, ToolSpec("search_events_results", read_only=True), ["Ann"])


def test_the_gist_keeps_a_status_and_a_zero():
    assert gist("Order A7 has 12 faults", ["A7"]) == gist("Order B9 has 3 faults", ["B9"])
    assert gist("HTTP 404", []) != gist("HTTP 500", [])
    assert gist("0 not sent", []) != gist("2 not sent", [])


def test_what_stands_for_an_empty_list():
    assert says_nothing_matches({"content": "No matches found"}, READ)
    assert says_nothing_matches("No events found.", ToolSpec("search_events"))
    assert not says_nothing_matches("No events found.", ToolSpec("find_and_cancel"))
    assert not says_nothing_matches("No API key found. Set TOKEN.", READ)


def test_a_read_may_give_what_its_description_announces():
    described = 'Gives "No events found" for a free day.'
    assert not is_surprise("No events found.", ToolSpec("t", described, read_only=True))
    assert is_surprise("No events found.", ToolSpec("t", described))


@pytest.mark.parametrize(
    ("declared", "value", "is_odd"),
    [
        ("array", "Try later.", True),
        ("array", "[1, 2]", False),
        ("array", {"items": []}, True),
        ("object", None, True),
        (["object", "null"], None, False),
        ("number", "n/a", True),
        ("number", "4.5", False),
        ("string", 4, False),
    ],
)
def test_a_result_of_another_kind(declared, value, is_odd):
    tool = ToolSpec("t", read_only=True, output_schema={"type": declared})
    assert is_surprise(value, tool) is is_odd


def test_a_timeout_or_a_gateway_leaves_doubt():
    assert all(map(leaves_doubt, ["Error: timed out", "HTTP 504", "Bad Gateway", "请求超时"]))
    assert not any(map(leaves_doubt, ["Error: order 15024 is closed", "403 Forbidden"]))
    assert not any(map(leaves_doubt, ["Order 504 is closed", "timeout must be positive"]))


@pytest.mark.parametrize(
    ("code", "uses"),
    [
        ("r = get(1)\nif 'not found' in r.lower():\n    send(r)", ["test", "effect"]),
        ("r = get(1)\nif not r['ok']:\n    pass", ["test"]),
        ("if get(1).startswith('Error'):\n    pass", ["test"]),
        ("rs = [get(n) for n in ns]\n[send(r) for r in rs if r != 'none']", ["test", "effect"]),
        ("rs = {n: get(n) for n in ns}\nbad = rs[1] == 'none'", ["test"]),
        ("r = get(1)\nsend(f'Got {r}')\nif r == 'x':\n    pass", ["effect", "test"]),
        ("r = get(1)\nif r and len(r) > 0 and r is not None:\n    send(r)", ["effect"]),
        ("r = get(1)\nr = other()\nif r == 'x':\n    pass", []),
        ("n = sum('TODO' in line for line in get(1).splitlines())", []),
    ],
)
def test_what_code_does_with_a_result(code, uses):
    assert uses_of(code, "get", 1, ["send"]) == [uses]


MISSING, REFUSED = "Error: not found", {"ok": False, "error": "busy", "items": []}


@pytest.mark.parametrize(
    ("result", "code", "uses"),
    [
        (MISSING, "if 'not found' in r.lower():\n    answer('no')\nsend(r)", ["test"]),
        (MISSING, "if r.startswith(('Error', 'Oops')):\n    r = ''\nsend(r)", ["test"]),
        (MISSING, "send('' if r == 'Error: not found' else r)", ["test"]),
        (MISSING, "if isinstance(r, list):\n    send(r)", ["test"]),
        (MISSING, "if not isinstance(r, str) and r:\n    send(r)", ["test"]),
        (MISSING, "for x, t in zip(xs, [r]):\n    if 'Error' in t:\n        send(x)", ["test"]),
        (MISSING, "if 'Error' in r:\n    print(1)\nsend(r)", ["test", "effect"]),
        (MISSING, "if r.strip() and ':' in r and r != 'x':\n    send(r)", ["effect"]),
        (REFUSED, "if not r['ok']:\n    raise ValueError\nsend(r)", ["test"]),
        (REFUSED, "if 'error' not in r:\n    send(r)", ["test"]),
        (REFUSED, "if r.get('error') is None:\n    send(r)", ["test"]),
        (REFUSED, "if not r.get('subscribed') or not r['items']:\n    send(1)", []),
        ('{"status": 404}', "if json.loads(r)['status'] == 200:\n    send(r)", ["test"]),
        ({"content": MISSING}, "if 'TODO' not in r.content:\n    send(1)", []),
        ({"content": MISSING}, "if 'Error' not in r.content:\n    send(r)", ["test"]),
    ],
)
def test_a_test_counts_only_if_it_singles_out_the_result(result, code, uses):
    assert uses_of(f"r = get(1)\n{code}", "get", 1, ["send"], result) == [uses]


@pytest.mark.parametrize("test", ["'a.csv' in r", "r.endswith('a.csv')", "'A.CSV' in r.upper()"])
def test_a_search_for_what_the_call_was_given_does_not_single_out_an_echo(test):
    code, echo = f"r = get('a.csv')\nif {test}:\n    send(1)", "No files found for a.csv"
    assert uses_of(code, "get", 1, ["send"], echo, given="a.csv") == [[]]
