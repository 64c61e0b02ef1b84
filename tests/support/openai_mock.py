"""A chat-completions server on loopback that replies from a script, faults included."""

import json

import pytest
from langchain_core.messages import AIMessage

from tests.support.server import KEY, Fail, Mock, Say, pieces, sse, whole


class Status(Fail):
    """An HTTP error, as OpenAI words it."""

    def __init__(self, status, message="It went wrong.", headers=None):
        super().__init__(status, {"error": {"message": message}}, headers or {})


class Chat(Mock):
    """OpenAI's Chat Completions."""

    streams = True

    def thinks(self, body):
        return False

    def model(self, **options):
        module = pytest.importorskip("langchain_openai")
        options = {"model": "gpt-5.4-mini", "max_retries": 0, **options}
        return module.ChatOpenAI(base_url=self.url + "/v1", api_key=KEY, **options)

    def problem(self, body):
        waiting = set()
        for message in body["messages"]:
            if message["role"] == "tool":
                if message["tool_call_id"] not in waiting:
                    return "a tool message answers no call"
                waiting.remove(message["tool_call_id"])
            elif waiting:
                return "a tool call has no answer"
            else:
                waiting = {call["id"] for call in message.get("tool_calls") or ()}
        return "a tool call has no answer" if waiting else None

    def render(self, say, body, path):
        calls = [
            {
                "index": n,
                "id": self.call_id(n),
                "type": "function",
                "function": {
                    "name": name,
                    "arguments": args if isinstance(args, str) else json.dumps(args),
                },
            }
            for n, (name, args) in enumerate(say.calls)
        ]
        finish = say.finish or ("tool_calls" if calls else "stop")
        head = {"id": "c", "created": 1, "model": body["model"]}
        usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
        more = {"tool_calls": calls} if calls else {}
        more |= {"reasoning_content": "Hm."} if self.thinks(body) else {}
        if not (self.streams and body.get("stream")):
            message = {"role": "assistant", "content": say.text or None, **more}
            choice = {"index": 0, "message": message, "finish_reason": finish}
            return whole({**head, "object": "chat.completion", "choices": [choice], "usage": usage})
        head["object"] = "chat.completion.chunk"
        deltas = [{"role": "assistant", **more}, *({"content": p} for p in pieces(say.text))]
        events = [{**head, "choices": [{"index": 0, "delta": delta}]} for delta in deltas]
        if say.breaks:
            error = {"error": {"type": say.breaks, "message": "Busy."}}
            return sse(events if say.breaks == "quietly" else [error])
        events.append({**head, "choices": [{"index": 0, "delta": {}, "finish_reason": finish}]})
        if body.get("stream_options", {}).get("include_usage"):
            events.append({**head, "choices": [], "usage": usage})
        kind, data = sse(events)
        return kind, data + b"data: [DONE]\n\n"


def openai_mock(script, *, streams=True):
    """A `Chat` for a `with` block, whose replies are written as for a `ScriptedModel`.

    `script` is a list, which it uses up, or a function from the request's body to a reply.
    A reply is text, a dict (sent as JSON), an `AIMessage` or a `Status`.
    """
    mock = Chat(lambda body: _as_sent(script(body) if callable(script) else script.pop(0)))
    mock.streams = streams
    return mock


def _as_sent(reply):
    if isinstance(reply, Fail):
        return reply
    if isinstance(reply, AIMessage):
        return Say(reply.text, [(call["name"], call["args"]) for call in reply.tool_calls])
    return Say(reply if isinstance(reply, str) else json.dumps(reply, ensure_ascii=False))
