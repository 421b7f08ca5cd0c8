"""OpenEnv's clients of language models, on the model client of ``openenv eval``."""

from __future__ import annotations

import json
import re
import urllib.parse
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

__all__ = [
    "AnthropicClient",
    "LLMClient",
    "LLMResponse",
    "OpenAIClient",
    "ToolCall",
    "create_llm_client",
]

Json = dict[str, Any]

#: OpenAI's reasoning models, which refuse `temperature` and `max_tokens`.
_REASONING_MODEL = re.compile(r"(ft:)?(gpt-[5-9]|o[1-9])\b")


@dataclass
class ToolCall:
    """A tool that a model asks for, with its arguments."""

    id: str
    name: str
    args: Json
    #: What else the endpoint sent with it, and wants back, such as a signature.
    extra: Json = field(default_factory=dict, compare=False, repr=False)


@dataclass
class LLMResponse:
    """A model's text and its tool calls."""

    content: str
    tool_calls: list[ToolCall] = field(default_factory=list)
    #: What else the endpoint sent with it, and wants back, such as the reasoning.
    extra: Json = field(default_factory=dict, compare=False, repr=False)

    def to_message_dict(self) -> Json:
        """Return it as the assistant's message of a chat completion request."""
        calls = [
            {
                **call.extra,
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": json.dumps(call.args)},
            }
            for call in self.tool_calls
        ]
        message: Json = {**self.extra, "role": "assistant", "content": self.content}
        return message | ({"tool_calls": calls} if calls else {})


class LLMClient(ABC):
    """A model at ``endpoint``, which is a URL, and ``port``, unless that URL has one."""

    def __init__(self, endpoint: str, port: int | None) -> None:
        self.endpoint, self.port = endpoint, port

    @property
    def base_url(self) -> str:
        """The endpoint with its port. It raises ``ValueError`` if the two make no URL."""
        url = urllib.parse.urlsplit(self.endpoint)
        if url.scheme not in ("http", "https") or not url.hostname or "@" in url.netloc:
            raise ValueError("The endpoint must look like http://localhost. A key goes in api_key.")
        if self.port is not None and url.port is None:
            url = url._replace(netloc=f"{url.netloc}:{self.port}")
        if self.port not in (None, url.port):
            raise ValueError(f"The endpoint has the port {url.port}, but port is {self.port}.")
        return url._replace(path=url.path.rstrip("/")).geturl()

    @abstractmethod
    async def complete(self, prompt: str, **kwargs: Any) -> str:
        """Return the model's answer to one prompt."""

    async def complete_with_tools(
        self, messages: list[Json], tools: list[Json], **kwargs: Any
    ) -> LLMResponse:
        """Return the model's next message. ``tools`` are as MCP lists them."""
        raise NotImplementedError(f"{type(self).__name__} does not implement complete_with_tools.")


class OpenAIClient(LLMClient):
    """A model behind an OpenAI-compatible endpoint. Its calls need the ``eval`` extra.

    A call may override ``temperature`` and ``max_tokens``. One that fails raises ``OpenEnvError``.
    """

    def __init__(
        self,
        endpoint: str,
        port: int | None,
        model: str,
        api_key: str | None = None,
        system_prompt: str | None = None,
        temperature: float = 0.0,
        max_tokens: int = 256,
        use_max_completion_tokens: bool = False,
    ) -> None:
        super().__init__(endpoint, port)
        self.model, self.system_prompt = model, system_prompt
        self.temperature, self.max_tokens = temperature, max_tokens
        self._reasons = use_max_completion_tokens or bool(_REASONING_MODEL.match(model))
        # Never the default, OPENAI_API_KEY: this endpoint may be anybody's.
        self._api_key = api_key or "none"
        url = urllib.parse.urlsplit(self.base_url)
        self._url = url._replace(path=url.path or "/v1").geturl()

    async def complete(self, prompt: str, **kwargs: Any) -> str:
        """Return the model's answer to one prompt, which follows ``system_prompt``."""
        messages = with_system([{"role": "user", "content": prompt}], self.system_prompt)
        return (await self._ask(messages, [], kwargs)).content

    async def complete_with_tools(
        self, messages: list[Json], tools: list[Json], **kwargs: Any
    ) -> LLMResponse:
        """Return the model's next message. ``tools`` are as MCP lists them."""
        return await self._ask(messages, tools, kwargs)

    async def _ask(self, messages: list[Json], tools: list[Json], given: Json) -> LLMResponse:
        # Here, since `from openenv.core import *` and environments import this module.
        from openenv.adapters.endings import UnreadableReply
        from openenv.evaluation.model import Model, ModelClient
        from openenv.evaluation.replies import parse_arguments

        request = {key: given.get(key, getattr(self, key)) for key in ("temperature", "max_tokens")}
        if self._reasons:
            request = {"max_completion_tokens": request["max_tokens"]}
        # No connection outlives the call: the next may come on another loop, or in a fork.
        client = ModelClient(Model(self.model, self._url, api_key=self._api_key, request=request))
        try:
            completion = await client.complete(messages, [_as_function(one) for one in tools])
        finally:
            await client.close()
        reply, calls = completion.choices[0].message, []
        for index, call in enumerate(reply.tool_calls or ()):
            sent = call.as_sent(f"call_{len(messages)}_{index}")
            name, text = call.function.name, sent["function"]["arguments"]
            try:
                calls.append(ToolCall(sent["id"], name, parse_arguments(text), call.extra))
            except ValueError:
                problem = f"The model called {name!r} with {text!r:.200}, which is no JSON object."
                raise UnreadableReply(problem) from None
        return LLMResponse(reply.text, calls, reply.extra)


class AnthropicClient(OpenAIClient):
    """One of Anthropic's models, asked through Anthropic's OpenAI-compatible route."""

    async def complete_with_tools(
        self, messages: list[Json], tools: list[Json], **kwargs: Any
    ) -> LLMResponse:
        """Return the model's next message. ``system_prompt`` applies if ``messages`` have none."""
        return await self._ask(with_system(messages, self.system_prompt), tools, kwargs)


def create_llm_client(
    provider: str,
    model: str,
    api_key: str,
    *,
    system_prompt: str | None = None,
    temperature: float = 0.0,
    max_tokens: int = 4096,
) -> LLMClient:
    """Return a client of a hosted model. ``provider`` is ``"openai"`` or ``"anthropic"``."""
    shared = (443, model, api_key, system_prompt, temperature, max_tokens)
    match provider.lower():
        case "openai":
            return OpenAIClient("https://api.openai.com", *shared)
        case "anthropic":
            return AnthropicClient("https://api.anthropic.com", *shared)
    raise ValueError(
        f"Unsupported provider {provider!r}. Choose openai or anthropic, or give OpenAIClient the "
        "URL of any OpenAI-compatible endpoint."
    )


def with_system(messages: list[Json], system: str | None) -> list[Json]:
    """Return the messages, after ``system`` unless they have a system message of their own."""
    if not system or any(one.get("role") == "system" for one in messages):
        return list(messages)
    return [{"role": "system", "content": system}, *messages]


def _as_function(tool: Json) -> Json:
    function = {
        "name": tool["name"],
        "description": tool.get("description", ""),
        "parameters": _one_object(tool.get("inputSchema") or {}),
    }
    return {"type": "function", "function": function}


def _one_object(schema: Json) -> Json:
    """Hosted models refuse parameters whose schema is a union or an intersection at its top."""
    if options := schema.get("oneOf") or schema.get("anyOf"):
        return _one_object(next((one for one in options if one.get("type") == "object"), {}))
    if parts := schema.get("allOf"):
        schema = {
            "properties": {k: v for part in parts for k, v in part.get("properties", {}).items()},
            "required": [name for part in parts for name in part.get("required", ())],
        }
    return {"type": "object", "properties": {}, **schema}
