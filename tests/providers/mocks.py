"""Each provider's protocol and rules, for its real client to talk to."""

import base64
import hashlib
import json
import struct
import zlib

import pytest

from tests.support.openai_mock import Chat
from tests.support.server import KEY, Fail, Mock, pieces, sse, whole


class DeepSeek(Chat):
    def thinks(self, body):
        return body.get("thinking") != {"type": "disabled"}

    def problem(self, body):
        calls = [message for message in body["messages"] if message.get("tool_calls")]
        if self.thinks(body) and not all("reasoning_content" in message for message in calls):
            return "the reasoning_content of a tool call was not sent back"
        return super().problem(body)

    def model(self, **options):
        module = pytest.importorskip("langchain_deepseek")
        options = {"model": "deepseek-flash", "max_retries": 0, **options}
        options["extra_body"] = {"thinking": {"type": "disabled"}}
        return module.ChatDeepSeek(api_base=self.url + "/v1", api_key=KEY, **options)


class Responses(Chat):
    """OpenAI's Responses. `finish` is the reason for an incomplete response."""

    def model(self, **options):
        return super().model(use_responses_api=True, **options)

    def problem(self, body):
        def ids(kind):
            return sorted(item["call_id"] for item in body["input"] if item.get("type") == kind)

        return None if ids("function_call") == ids("function_call_output") else "unpaired call"

    def render(self, say, body, path):
        turn, status = len(self.requests), "incomplete" if say.finish else "completed"
        output = [{"type": "reasoning", "id": f"rs_{turn}", "summary": []}]
        if say.text:
            content = [{"type": "output_text", "text": say.text, "annotations": []}]
            message = {"type": "message", "id": f"msg_{turn}", "role": "assistant"}
            output.append({**message, "status": status, "content": content})
        for n, (name, args) in enumerate(say.calls):
            call = {"type": "function_call", "id": f"fc_{turn}_{n}", "call_id": self.call_id(n)}
            output.append({**call, "name": name, "arguments": json.dumps(args), "status": status})
        response = {
            "id": f"resp_{turn}",
            "object": "response",
            "created_at": 1,
            "model": body["model"],
            "status": status,
            "incomplete_details": {"reason": say.finish} if say.finish else None,
            "output": output,
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": {
                "input_tokens": 10,
                "output_tokens": 5,
                "total_tokens": 15,
                "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
                "output_tokens_details": {"reasoning_tokens": 0},
            },
        }
        if not body.get("stream"):
            return whole(response)
        begun = {**response, "status": "in_progress", "output": [], "usage": None}
        events = [{"type": "response.created", "response": begun}]
        for index, item in enumerate(output):
            at = {"output_index": index, "item_id": item["id"]}
            empty = {key: type(item[key])() for key in ("content", "arguments") if key in item}
            events.append({"type": "response.output_item.added", **at, "item": item | empty})
            for piece in pieces(say.text) if item["type"] == "message" else ():
                delta = {"content_index": 0, "delta": piece, "logprobs": []}
                events.append({"type": "response.output_text.delta", **at, **delta})
            for piece in pieces(item.get("arguments", "")):
                events.append(
                    {"type": "response.function_call_arguments.delta", **at, "delta": piece}
                )
            events.append({"type": "response.output_item.done", **at, "item": item})
        events.append({"type": f"response.{status}", "response": response})
        return sse([{**event, "sequence_number": n} for n, event in enumerate(events)], named=True)


class Claude(Mock):
    """Anthropic's Messages. Each reply thinks, and its signature covers all that came before."""

    def model(self, **options):
        module = pytest.importorskip("langchain_anthropic")
        options = {"model": "claude-sonnet-5-5", "max_tokens": 2000, "max_retries": 0, **options}
        return module.ChatAnthropic(base_url=self.url, api_key=KEY, **options)

    @staticmethod
    def blocks(content):
        return [{"type": "text", "text": content}] if isinstance(content, str) else content or []

    def signature(self, body, messages):
        def plain(content):
            return [
                {key: value for key, value in block.items() if key != "cache_control"}
                for block in self.blocks(content)
                if block.get("type") != "thinking"
            ]

        turns = [[message["role"], plain(message["content"])] for message in messages]
        before = [plain(body.get("system")), plain(body.get("tools")), turns]
        return hashlib.sha256(json.dumps(before, sort_keys=True).encode()).hexdigest()

    def problem(self, body):
        binding = (body.get("thinking") or {}).get("block_binding") or {}
        is_lenient = binding.get("prefix_mismatch_behavior") == "drop_block"
        waiting = set()
        for n, message in enumerate(body["messages"]):
            blocks = self.blocks(message["content"])
            if not blocks or any(b["type"] == "text" and not b["text"].strip() for b in blocks):
                return f"message {n} is empty"
            if waiting != {b["tool_use_id"] for b in blocks if b["type"] == "tool_result"}:
                return f"message {n} does not pair results with calls"
            waiting = {b["id"] for b in blocks if b["type"] == "tool_use"}
            signed = {b["signature"] for b in blocks if b["type"] == "thinking"}
            if signed - {self.signature(body, body["messages"][:n])} and not is_lenient:
                return f"what precedes the thinking in message {n} has changed"
        return None

    def bad_request(self, problem):
        return claude_error(400, "invalid_request_error", problem)

    def render(self, say, body, path):
        signature = self.signature(body, body["messages"])
        content = [{"type": "thinking", "thinking": "Hm.", "signature": signature}]
        content += [{"type": "text", "text": say.text}] if say.text else []
        for n, (name, args) in enumerate(say.calls):
            content.append({"type": "tool_use", "id": self.call_id(n), "name": name, "input": args})
        finish = say.finish or ("tool_use" if say.calls else "end_turn")
        stop = {"stop_reason": finish, "stop_sequence": None}
        usage = {"input_tokens": 10, "output_tokens": 5}
        head = {"id": f"msg_{len(self.requests)}", "type": "message", "role": "assistant"}
        head |= {"model": body["model"], "usage": usage}
        if not body.get("stream"):
            return whole({**head, "content": content, **stop})
        events = [{"type": "message_start", "message": {**head, "content": []}}]
        for index, block in enumerate(content):
            if block["type"] == "thinking":
                start = {"thinking": "", "signature": ""}
                deltas = [("thinking", "thinking", "Hm."), ("signature", "signature", signature)]
            elif block["type"] == "text":
                start, deltas = {"text": ""}, [("text", "text", p) for p in pieces(say.text)]
            else:
                start = {"input": {}}
                deltas = [("input_json", "partial_json", json.dumps(block["input"]))]
            at = {"index": index}
            events.append({"type": "content_block_start", **at, "content_block": block | start})
            for kind, key, value in deltas:
                delta = {"type": f"{kind}_delta", key: value}
                events.append({"type": "content_block_delta", **at, "delta": delta})
            events.append({"type": "content_block_stop", **at})
        if say.breaks:
            events.append(claude_error(200, say.breaks, "Busy.").body)
        else:
            events += [
                {"type": "message_delta", "delta": stop, "usage": usage},
                {"type": "message_stop"},
            ]
        return sse(events, named=True)


def claude_error(status, kind, message, headers=None):
    body = {"type": "error", "error": {"type": kind, "message": message}}
    return Fail(status, body, headers or {})


class Gemini(Mock):
    def model(self, **options):
        module = pytest.importorskip("langchain_google_genai")
        options = {"model": "gemini-3-flash-preview", "max_retries": 0, **options}
        return module.ChatGoogleGenerativeAI(
            base_url=self.url, api_key=KEY, vertexai=False, **options
        )

    def problem(self, body):
        for tool in body.get("tools") or ():
            for function in tool.get("functionDeclarations", ()):
                if not (function["name"][0].isalpha() or function["name"][0] == "_"):
                    return "a function's name begins with neither a letter nor an underscore"
        before = None
        for turn in body["contents"]:
            calls = [part for part in turn["parts"] if "functionCall" in part]
            if calls and before != "user":
                return "a function call follows no user turn"
            if calls and not calls[0].get("thoughtSignature"):
                return "a function call has lost its signature"
            before = turn["role"]
        return None

    def bad_request(self, problem):
        return gemini_error(400, "INVALID_ARGUMENT", problem)

    def render(self, say, body, path):
        is_stream = "stream" in path
        parts = [{"text": p} for p in (pieces(say.text) if is_stream else [say.text]) if p]
        for n, (name, args) in enumerate(say.calls):
            signed = {} if n else {"thoughtSignature": base64.b64encode(b"signed").decode()}
            parts.append({"functionCall": {"name": name, "args": args}, **signed})

        def chunk(parts, **end):
            usage = {"promptTokenCount": 10, "candidatesTokenCount": 5, "totalTokenCount": 15}
            candidate = {"content": {"role": "model", "parts": parts}, "index": 0, **end}
            return {"candidates": [candidate], "usageMetadata": usage, "modelVersion": "gemini"}

        end = {"finishReason": say.finish or "STOP"}
        if not is_stream:
            return whole(chunk(parts, **end))
        last = [] if say.breaks else [chunk([{"text": ""}], **end)]
        return sse([*(chunk([part]) for part in parts), *last])


def gemini_error(status, kind, message, *details):
    error = {"code": status, "status": kind, "message": message, "details": list(details)}
    return Fail(status, {"error": error})


class Bedrock(Mock):
    """Amazon Bedrock's Converse and ConverseStream."""

    def model(self, **options):
        module = pytest.importorskip("langchain_aws")
        return module.ChatBedrockConverse(
            **{"model": "us.amazon.nova-pro-v1:0", "max_retries": 0, "timeout": 20, **options},
            endpoint_url=self.url,
            region_name="us-east-1",
            aws_access_key_id="dummy",
            aws_secret_access_key=KEY,
        )

    def problem(self, body):
        roles = [message["role"] for message in body["messages"]]
        if roles != [("user", "assistant")[n % 2] for n in range(len(roles))]:
            return "the turns do not alternate, beginning with the user"
        blocks = [block for message in body["messages"] for block in message["content"]]
        if any(not block.get("text", "x").strip() for block in blocks):
            return "a text block is blank"
        if "toolConfig" not in body and any("toolUse" in block for block in blocks):
            return "there are tool calls and no tools"
        return None

    def bad_request(self, problem):
        return bedrock_error(400, "ValidationException", problem)

    @staticmethod
    def frame(name, payload, kind="event"):
        fields = {":message-type": kind, f":{kind}-type": name, ":content-type": "application/json"}
        headers = b"".join(
            bytes([len(key)]) + key.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
            for key, value in fields.items()
        )
        data = json.dumps(payload).encode()
        sizes = struct.pack(">II", 16 + len(headers) + len(data), len(headers))
        message = sizes + struct.pack(">I", zlib.crc32(sizes)) + headers + data
        return message + struct.pack(">I", zlib.crc32(message))

    def render(self, say, body, path):
        uses = [
            {"toolUseId": self.call_id(n), "name": name, "input": args}
            for n, (name, args) in enumerate(say.calls)
        ]
        stop = {"stopReason": say.finish or ("tool_use" if uses else "end_turn")}
        usage = {"inputTokens": 10, "outputTokens": 5, "totalTokens": 15}
        end = {"usage": usage, "metrics": {"latencyMs": 1}}
        if not path.endswith("-stream"):
            content = ([{"text": say.text}] if say.text else []) + [{"toolUse": u} for u in uses]
            message = {"role": "assistant", "content": content}
            return whole({"output": {"message": message}, **stop, **end})
        events = [("messageStart", {"role": "assistant"})]
        for piece in pieces(say.text):
            events.append(("contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": piece}}))
        for index, use in enumerate(uses, bool(say.text)):
            at, args = {"contentBlockIndex": index}, json.dumps(use.pop("input"))
            events.append(("contentBlockStart", {**at, "start": {"toolUse": use}}))
            events.append(("contentBlockDelta", {**at, "delta": {"toolUse": {"input": args}}}))
            events.append(("contentBlockStop", at))
        if say.breaks:
            events.append((say.breaks, {"message": "Busy."}, "exception"))
        else:
            events += [("messageStop", stop), ("metadata", end)]
        return "application/vnd.amazon.eventstream", b"".join(self.frame(*e) for e in events)


def bedrock_error(status, kind, message="No."):
    return Fail(status, {"message": message}, {"x-amzn-ErrorType": kind})


class Ollama(Mock):
    """Ollama's own /api/chat."""

    def model(self, **options):
        module = pytest.importorskip("langchain_ollama")
        return module.ChatOllama(base_url=self.url, model="qwen3", **options)

    def render(self, say, body, path):
        def line(**message):
            return {"model": "qwen3", "message": {"role": "assistant", **message}, "done": False}

        calls = [{"function": {"name": name, "arguments": args}} for name, args in say.calls]
        lines = [line(content="", thinking="Hm."), *(line(content=p) for p in pieces(say.text))]
        lines += [line(content="", tool_calls=calls)] if calls else []
        end = {"done": True, "done_reason": say.finish or "stop"}
        end |= {"prompt_eval_count": 10, "eval_count": 5}
        lines += [] if say.breaks else [line(content="") | end]
        return "application/x-ndjson", "".join(json.dumps(each) + "\n" for each in lines).encode()


PROVIDERS = [Chat, Responses, Claude, Gemini, Bedrock, Ollama, DeepSeek]
