"""Keeping keys out of error messages, and so out of logs, prompts and stored runs."""

import io
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from dotenv.parser import parse_stream

from plan_and_execute._plan.errors import PlanError
from plan_and_execute._plan.files.env_file import find_env_file
from plan_and_execute._plan.files.text_files import read_text

_HIDDEN = "[hidden]"
_SHORTEST_SECRET = 8
_LONGEST_NUMBER = 4096  # bits. Python refuses to print a much longer one.
_SECRET_NAME = re.compile(
    r"(?:key|api[_-]?keys|token|secrets?|passwords?|passwd|passphrase|authorization)$", re.I
)
# Keys that find or order data, and unlock nothing. Azure calls a real key `COSMOS_PRIMARY_KEY`.
_DATA_KEY_NAME = re.compile(
    r"(?:^|[_.-])(?:sort|order|group|partition|shard|range|foreign|unique|index|join|lookup"
    r"|row|column|field|id|cache|object|input|output|memory|text)[_-]?key$"
    r"|(?:^|(?:table|db)[_.-])primary[_-]?key$",
    re.IGNORECASE,
)

# Each repeat is bounded, or consumes what it has scanned, so the time is linear in the text.
_QUOTE = r"""(?:\\{0,3}["'])"""
_IS = rf"{_QUOTE}?[ ]{{0,3}}(?:=>?|:|%3D)\s?[ ]{{0,3}}(?:b?{_QUOTE})?"
_HAS_DIGIT = r"(?=[\w./+=%-]{8})(?=[\w./+=%-]{0,40}?\d)"
_SECRET_IN_TEXT = re.compile(
    rf"""(?P<lead>
            authorization (?:{_IS}|["'],[ ]?b?["'])
                (?: (?:basic|bearer|token|digest|bot|(?:api-?)?key)[ ]
                  | (?:[a-z][\w-]{{0,20}}[ ])?{_HAS_DIGIT} )
          | (?: (?:api|secret|access|private|auth|account|app|license|master|signing|encryption
                   |subscription)[_-]?key
              | (?:access|refresh|auth|api|session)[_-]?token
              | secret | password | passwd | passphrase ) {_IS}
            # "Unexpected token: foo" and "max_token=4096" hold no key.
          | token (?: (?=[ ]?=|%3D|{_QUOTE}) {_IS} (?!\d{{1,7}}\b|none\b|null\b)
                    | {_IS}{_HAS_DIGIT} )
          | [?&](?:key|token|sig|signature)= | Bearer(?:\s|%20) )
        (?: (?<=["'])\w[^"'\\\n]{{3,200}}+(?={_QUOTE}) | (?:[^\s&"',;)}}\\]|\\(?![\\"'])){{4,}} )
      | (?P<user>://[^\s/:@]{{0,100}}:) [^\s/@]{{1,200}} (?=@)
      | \b(?:sk|tvly|xox[abp])-[\w*-]{{8,}}
      | \b(?:gh[opsur]|github_pat|sk_live|sk_test)_\w{{16,}}""",
    re.IGNORECASE | re.VERBOSE,
)

_hidden_here: ContextVar[frozenset[str]] = ContextVar("hidden_secrets", default=frozenset())


def redact(text: str, secrets: Iterable[str] = ()) -> str:
    """Hide `secrets`, the keys in the environment and `.env`, and whatever is written like a key.

    Inside `hiding`, its secrets are hidden too. A known secret is also found when URL-encoded,
    or escaped as Python or JSON quote it.
    """
    settings = [*os.environ.items(), *_in_env_file()]
    in_settings = (value for name, value in settings if _is_secret(name, value))
    known = {*in_settings, *_hidden_here.get(), *secrets}
    known |= {quote(secret)[1:-1] for secret in known if secret for quote in (repr, json.dumps)}
    for secret in sorted(filter(None, known), key=len, reverse=True):
        text = text.replace(secret, _HIDDEN)
        if "%" in text or " " in secret:
            text = re.sub("".join(map(_plain_or_encoded, secret)), _HIDDEN, text)
    return _SECRET_IN_TEXT.sub(lambda found: (found["lead"] or found["user"] or "") + _HIDDEN, text)


def _in_env_file() -> list[tuple[str, str]]:
    """It never raises, nor waits on a pipe, since another error is being reported."""
    with suppress(OSError, PlanError):
        if (path := find_env_file()) and path.is_file():
            entries = parse_stream(io.StringIO(read_text(path)))
            return [(each.key, each.value.strip()) for each in entries if each.key and each.value]
    return []


@contextmanager
def hiding(secrets: Iterable[str]) -> Iterator[None]:
    """Have `redact` hide these too, in this context and in copies that are made of it meanwhile.

    Blocks nest. A thread sees the secrets only if it runs in such a copy.
    """
    token = _hidden_here.set(_hidden_here.get().union(secrets))
    try:
        yield
    finally:
        _hidden_here.reset(token)


def secrets_in(values: Mapping[Any, Any]) -> list[str]:
    """The values that would be secrets in the environment under their names, and any `SecretStr`.

    Nested mappings, lists and tuples are searched. What is under a secret's name is secret too.
    """
    found: list[str] = []
    seen: set[tuple[int, bool]] = set()
    waiting: list[tuple[str, Any]] = [("", values)]
    for name, value in waiting:
        is_named = _is_secret_name(name)
        if isinstance(value, str) or (type(value) is int and value.bit_length() < _LONGEST_NUMBER):
            if _is_secret(name, str(value)):
                found.append(str(value))
        elif hasattr(type(value), "get_secret_value"):  # of Pydantic 1 or 2
            found.append(value.get_secret_value())
        elif isinstance(value, Mapping | list | tuple) and (id(value), is_named) not in seen:
            seen.add((id(value), is_named))
            if isinstance(value, Mapping):
                waiting += [(name if is_named else str(key), item) for key, item in value.items()]
            else:
                waiting += [(name, item) for item in value]
    return list(dict.fromkeys(secret for secret in found if secret and isinstance(secret, str)))


def _is_secret(name: str, value: str) -> bool:
    return len(value) >= _SHORTEST_SECRET and _is_secret_name(name)


def _is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name)) and not _DATA_KEY_NAME.search(name)


def _plain_or_encoded(character: str) -> str:
    """A pattern for a character of a URL. Encoders differ in what they leave as it is."""
    if character.isascii() and character.isalnum():
        return character
    encoded = "".join(f"%(?:25)?{byte:02x}" for byte in character.encode(errors="surrogatepass"))
    plain = "[ +]" if character == " " else re.escape(character)
    return f"(?>(?i:{encoded})|{plain})"
