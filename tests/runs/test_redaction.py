"""Keys are kept out of error texts, and other words are left in."""

import contextvars
import time
from urllib.parse import quote, quote_plus

import pytest
from pydantic import SecretStr

from plan_and_execute._plan.values.redaction import hiding, redact, secrets_in
from tests.support.builders import Spy, agent_with, call, plan

KEY = "Zq81xT44mmPw"


@pytest.mark.parametrize(
    "text",
    [
        "api_key=@ was refused",
        "secret_key=@",
        "aws_secret_access_key = @",
        "refresh_token=@&page=2",
        "token=@",
        "token: @",
        "privateKey: @",
        "{'token': '@', 'page': 2}",
        r"{\"token\": \"@\"}",
        "X-Api-Key: @",
        "Ocp-Apim-Subscription-Key: @",
        "Authorization: Basic @",
        "Authorization: token @",
        "Authorization: Bearer @",
        "Authorization: Custom @",
        "Authorization: @",
        "{'Authorization': 'Basic @'}",
        "[(b'authorization', b'Basic @')]",
        "/login?next=%2F%3Fapi_key%3D@",
        "https://example.com/?key=@&q=roses",
        "postgresql://ann:@\0db/shop",
    ],
)
def test_what_is_written_like_a_key_is_hidden(text):
    written, hidden = (text.replace("@", part).replace("\0", "@") for part in (KEY, "[hidden]"))
    assert redact(written) == redact(hidden) == hidden


def test_a_key_is_hidden_whole():
    assert redact("password='correct horse battery'") == "password='[hidden]'"
    assert redact(r"password=abcd\efgh") == "password=[hidden]"
    assert redact("Authorization: Basic YWxhZGRpbjpvcGVu==") == "Authorization: Basic [hidden]"
    assert redact(f"ghp_{KEY * 3} has expired") == "[hidden] has expired"


@pytest.mark.parametrize(
    "text",
    [
        "Unexpected token: identifier",
        "max_tokens=4096, max_token=4096, next_token=None",
        "sort_key=customer_id, key='customer_id'",
        "Authorization: missing header",
        "KeyError: 'token'",
    ],
)
def test_other_words_stay(text):
    assert redact(text) == text


@pytest.mark.parametrize(
    "encode",
    [str, quote, quote_plus, lambda key: quote(key, safe=""), lambda key: quote(quote(key))],
)
def test_a_key_in_the_environment_is_hidden_however_a_url_has_it(monkeypatch, encode):
    key = "Zq8/1x+T4 4é=="
    monkeypatch.setenv("SHOP_KEY", key)
    assert redact(f"GET /v1/{encode(key)}/orders") == "GET /v1/[hidden]/orders"


@pytest.mark.parametrize("name", ["SORT_KEY", "APP_PARTITION_KEY", "PRIMARY_KEY", "cache_key"])
def test_a_key_of_data_is_no_secret(monkeypatch, name):
    monkeypatch.setenv(name, "customer_id")
    assert redact("no column customer_id") == "no column customer_id"
    assert secrets_in({name: "customer_id"}) == []


def test_the_secrets_of_a_mapping():
    values = {
        "api_key": "first-secret",
        "thread_id": "not-a-secret",
        "token": "short",
        7: None,
        "login": SecretStr("second"),
        "unset": SecretStr(""),
        "shops": [{"name": "not-a-secret", "accessToken": "third-secret"}],
        "secrets": {"github": "fourth-secret"},
        "COSMOS_PRIMARY_KEY": "fifth-secret",
    }
    values["itself"] = values
    expected = ["fifth-secret", "first-secret", "fourth-secret", "second", "third-secret"]
    assert sorted(secrets_in(values)) == expected


def test_hiding_nests_and_stays_in_its_context():
    with hiding(["roses"]):
        with hiding(iter(["lilies", ""])):
            assert redact("roses, lilies") == "[hidden], [hidden]"
        assert redact("roses, lilies") == "[hidden], lilies"
        assert contextvars.Context().run(redact, "roses") == "roses"
        copy = contextvars.copy_context()
    assert (redact("roses"), copy.run(redact, "roses")) == ("roses", "[hidden]")


@pytest.mark.parametrize(
    "piece", ["token", "token: ", "token:'a", "authorization: a", "://a:", "secret=\\", " ", "%"]
)
def test_long_text_takes_linear_time(piece):
    began = time.process_time()
    redact(piece * (200_000 // len(piece)), ["a/b c%d"])
    assert time.process_time() - began < 5  # quadratic time would take minutes


def test_neither_the_result_nor_the_store_has_the_key(tmp_path):
    failing = Spy("pay", ValueError(f"refresh_token={KEY} was refused"))
    agent = agent_with([failing.tool], store=tmp_path / "runs.db", replan="never")
    result = agent.run("Pay.", plan=plan(call("pay")))
    assert "refresh_token=[hidden] was refused" in result.error
    assert not any(KEY.encode() in file.read_bytes() for file in tmp_path.iterdir())
