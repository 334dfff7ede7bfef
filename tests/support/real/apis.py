"""The three model APIs that the clients speak, reduced to what a scripted model reads and writes."""

import json
import uuid
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Said:
    """Text from anyone but the model: the user, the system, or a hook."""

    text: str


@dataclass(frozen=True)
class Answer:
    text: str


@dataclass(frozen=True)
class Call:
    tool: str
    arguments: dict = field(default_factory=dict)


@dataclass(frozen=True)
class Result:
    text: str


@dataclass
class Prompt:
    items: list
    tools: list
    """Their names, as the client spells them."""
    system: str


def _text(content):
    if isinstance(content, str):
        return content
    if isinstance(content, list):
        return "\n".join(map(_text, content))
    return _text(content.get("text") or content.get("content") or content.get("output") or "") if content else ""


def _id():
    return uuid.uuid4().hex


class Anthropic:
    """The Messages API: Claude Code, OpenCode and Copilot CLI."""

    def read(self, body):
        items = []
        for message in body["messages"]:
            content = message["content"]
            for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
                if block["type"] == "tool_use":
                    items.append(Call(block["name"], block["input"]))
                elif block["type"] == "tool_result":
                    items.append(Result(_text(block.get("content"))))
                else:
                    items.append((Answer if message["role"] == "assistant" else Said)(_text(block)))
        return Prompt(items, [tool["name"] for tool in body.get("tools", [])], _text(body.get("system")))

    def events(self, step):
        if isinstance(step, Call):
            block = {"type": "tool_use", "id": f"toolu_{_id()}", "name": step.tool, "input": {}}
            delta, reason = {"type": "input_json_delta", "partial_json": json.dumps(step.arguments)}, "tool_use"
        else:
            block, delta, reason = {"type": "text", "text": ""}, {"type": "text_delta", "text": step.text}, "end_turn"
        usage = {"input_tokens": 10, "output_tokens": 10}
        message = {"id": f"msg_{_id()}", "type": "message", "role": "assistant", "model": "scripted", "content": []}
        return [
            {"type": "message_start", "message": message | {"usage": usage}},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": reason, "stop_sequence": None}, "usage": usage},
            {"type": "message_stop"},
        ]


class OpenAI:
    """The Responses API: Codex. A tool in a namespace is named NAMESPACE/TOOL here."""

    def read(self, body):
        items, tools = [], list(body.get("tools", []))
        for item in body["input"]:
            if item["type"] == "function_call":
                items.append(Call(item["name"], json.loads(item["arguments"])))
            elif item["type"] == "function_call_output":
                items.append(Result(_text(item["output"])))
            elif item["type"] == "message":
                items.append((Answer if item["role"] == "assistant" else Said)(_text(item["content"])))
        names = [f"{tool['name']}/{inner['name']}" for tool in tools for inner in tool.get("tools", [])]
        return Prompt(items, names + [tool.get("name", tool["type"]) for tool in tools], body.get("instructions", ""))

    def events(self, step):
        if isinstance(step, Call):
            namespace, _, name = step.tool.rpartition("/")
            item = {"type": "function_call", "call_id": _id(), "name": name, "arguments": json.dumps(step.arguments)}
            item |= {"namespace": namespace} if namespace else {}
        else:
            item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": step.text}]}
        return [
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": {"id": _id()}},
        ]


class Google:
    """The Gemini API."""

    def read(self, body):
        items = []
        for content in body["contents"]:
            for part in content["parts"]:
                if call := part.get("functionCall"):
                    items.append(Call(call["name"], call.get("args", {})))
                elif response := part.get("functionResponse"):
                    items.append(Result(_text(response["response"])))
                else:
                    items.append((Answer if content["role"] == "model" else Said)(_text(part)))
        tools = [tool["name"] for group in body.get("tools", []) for tool in group.get("functionDeclarations", [])]
        return Prompt(items, tools, _text(body.get("systemInstruction", {}).get("parts")))

    def events(self, step):
        is_call = isinstance(step, Call)
        part = {"functionCall": {"name": step.tool, "args": step.arguments}} if is_call else {"text": step.text}
        return [{"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}]


def at(path):
    """The API that a request's path belongs to, or None."""
    path = path.partition("?")[0]
    ends = {"/messages": Anthropic, "/responses": OpenAI, ":streamGenerateContent": Google}
    return next((api() for end, api in ends.items() if path.endswith(end)), None)
