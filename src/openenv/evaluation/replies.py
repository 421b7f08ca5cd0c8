"""A model's reply: what is kept of it, what goes back to the endpoint, and what is its answer."""

from __future__ import annotations

import json
import re
from typing import Any, NoReturn

from pydantic import BaseModel, Field

Message = dict[str, Any]

#: Fenced code, in which a tag is only text; or thinking; or the end of thinking that the chat
#: template began.
_THINKING = re.compile(
    r"(?P<code>```.*?```)"
    r"|<(?P<tag>think|thinking|thought|seed:think)>.*?(?:</(?P=tag)>|\Z)"
    r"|\[THINK\].*?(?:\[/THINK\]|\Z)"
    r"|(?P<end></think>|<\|channel\|>final<\|message\|>)",
    re.DOTALL,
)
_FENCED = re.compile(
    r"^(?P<before>[^\n`~]*)(?P<fence>`{3,}|~{3,})[^\n`]*\n"
    r"(?P<code>.*?)(?:(?P=fence)[`~]*[ \t]*$|\Z)",
    re.DOTALL | re.MULTILINE,
)


def fenced_code(text: str) -> str | None:
    """Return the code of a reply's fenced block, or None if it has none.

    Of several, it is the last that defines something, since models add examples and output.
    """
    blocks = []
    for found in _FENCED.finditer(text.replace("\r\n", "\n")):
        indent = 0 if found["before"].strip() else len(found["before"])
        blocks.append(re.sub(rf"(?m)^ {{0,{indent}}}", "", found["code"]))
    defining = [one for one in blocks if re.search(r"(?m)^(async def|def|class) ", one)]
    return (defining or blocks)[-1] if blocks else None


def without_thinking(text: str) -> str:
    """Return a reply without the thinking that the endpoint left in it."""
    kept: list[str] = []
    position = 0
    for found in _THINKING.finditer(text):
        kept += text[position : found.start()], found["code"] or ""
        position = found.end()
        if found["end"]:
            kept.clear()
    return "".join(kept) + text[position:]


def _no_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


def parse_arguments(text: str) -> dict[str, Any]:
    """Return a tool call's arguments, or raise ``ValueError``."""
    try:
        arguments = json.loads(text or "{}", parse_constant=_no_constant)
    except RecursionError:
        raise ValueError("It is nested too deeply") from None
    if not isinstance(arguments, dict):
        raise ValueError("It has no braces around it")
    return arguments


def encodable(value: Any) -> Any:
    """A reply that was cut off may end in half of a surrogate pair."""
    if isinstance(value, dict):
        return {encodable(key): encodable(one) for key, one in value.items()}
    if isinstance(value, list):
        return [encodable(one) for one in value]
    return value.encode(errors="replace").decode() if isinstance(value, str) else value


def sendable(message: Message) -> Message:
    """Return it with ``{}`` for broken arguments, since servers parse the calls of the history."""
    if "tool_calls" not in message:
        return message
    calls = []
    for call in message["tool_calls"]:
        try:
            parse_arguments(text := call["function"]["arguments"])
        except ValueError:
            text = ""
        calls.append(call | {"function": call["function"] | {"arguments": text or "{}"}})
    return message | {"tool_calls": calls}


class _Whole(BaseModel, extra="allow"):
    """It keeps unknown fields, as endpoints want their reasoning and signatures back."""

    @property
    def extra(self) -> dict[str, Any]:
        return {name: one for name, one in (self.model_extra or {}).items() if one is not None}


class _Function(_Whole):
    name: str
    arguments: Any = None


class ToolCall(_Whole):
    """One call in a reply. Some servers leave the id out, or send the arguments as an object."""

    id: str | None = None
    function: _Function

    def as_sent(self, spare_id: str) -> Message:
        """Return the call as a request has it."""
        given = self.function.arguments
        text = given if isinstance(given, str) else json.dumps({} if given is None else given)
        function = self.function.extra | {"name": self.function.name, "arguments": text}
        return self.extra | {"id": self.id or spare_id, "type": "function", "function": function}


class Reply(_Whole):
    """The model's message."""

    content: str | list[Message] | None = None
    tool_calls: list[ToolCall] | None = None

    @property
    def text(self) -> str:
        """Its content, without the parts that are not text."""
        if not isinstance(self.content, list):
            return self.content or ""
        return "".join(
            str(one.get("text", "")) for one in self.content if one.get("type") == "text"
        )

    def as_sent(self, turn: int) -> Message:
        """Return the message as a request has it. ``turn`` names the calls that have no id."""
        message = self.extra | {"role": "assistant", "content": self.content or ""}
        if self.tool_calls:
            calls = [one.as_sent(f"call_{turn}_{n}") for n, one in enumerate(self.tool_calls)]
            message |= {"content": self.content, "tool_calls": calls}
        return dict(encodable(message))


class _Choice(BaseModel):
    message: Reply
    finish_reason: str | None = None
    logprobs: Any = None
    token_ids: list[int] | None = None


class _Usage(BaseModel):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class Completion(BaseModel):
    """The parts of a chat completion that are used or kept. The token ids are vLLM's."""

    choices: list[_Choice] = Field(min_length=1)
    usage: _Usage | None = None
    prompt_token_ids: list[int] | None = None
    system_fingerprint: Any = None
    #: Who served it, behind OpenRouter.
    provider: Any = None

    def facts(self) -> dict[str, Any]:
        """Return what the endpoint said beside the message, without what it left out."""
        choice, usage = self.choices[0], self.usage or _Usage()
        extra = choice.message.extra
        facts = {
            "finish_reason": choice.finish_reason,
            **usage.model_dump(),
            "reasoning": extra.get("reasoning") or extra.get("reasoning_content"),
            "provider": self.provider,
            "prompt_token_ids": self.prompt_token_ids,
            "token_ids": choice.token_ids,
            "logprobs": choice.logprobs,
        }
        return {name: value for name, value in facts.items() if value is not None}
