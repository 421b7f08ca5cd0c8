"""A language model behind an OpenAI-compatible endpoint, and the client that asks it."""

from __future__ import annotations

import functools
import os
import re
import ssl
import urllib.parse
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from openenv.errors import InvalidRequest, OpenEnvError

Message = dict[str, Any]

#: The codes with which OpenAI and llama.cpp refuse a conversation for its length.
_CONTEXT_FULL = {"context_length_exceeded", "exceed_context_size_error"}
#: No retry and no other task can mend a wrong key, path or model name.
_HOPELESS = {401, 403, 404}
_OWN_FIELDS = ("model", "messages", "tools", "stream", "n")
#: A client checks each of its connections at every request, so a few small ones are far cheaper.
_REQUESTS_PER_CLIENT = 8


@dataclass(frozen=True)
class Model:
    """A language model that plays, and how it is spoken to. It needs the ``eval`` extra.

    Args:
        name: The model's name at the endpoint.
        url: An OpenAI-compatible base, which usually ends in ``/v1``.
        api_key: The endpoint's key. The default is ``OPENAI_API_KEY``, or none.
        request: More fields of each request, such as ``temperature`` or ``logprobs``.
        system: The system message. The default says what the environment is and how to act.
        tools: Offer tools. Without them the action must be one field, which each reply fills.
        extract: A regular expression. In a plain reply, its last match is the action, or that
            match's first group.
        images: Show the environment's picture with each observation.
        retries: How often to repeat a request after a 429, a 5xx or a broken connection.
        timeout: Seconds to wait for one reply.

    Raises:
        InvalidRequest: ``url``, ``extract`` or ``request`` is malformed.
    """

    name: str
    url: str
    _: KW_ONLY
    api_key: str | None = field(default=None, repr=False)
    request: Mapping[str, Any] = field(default_factory=dict)
    system: str | None = None
    tools: bool = True
    extract: str | None = None
    images: bool = False
    retries: int = 5
    timeout: float = 600.0

    def __post_init__(self) -> None:
        if not re.match(r"https?://[^/\s]", self.url or ""):
            raise InvalidRequest("The model's URL must look like http://localhost:8000/v1.")
        if taken := [name for name in _OWN_FIELDS if name in self.request]:
            raise InvalidRequest(f"The request's {taken[0]!r} cannot be set: it is managed here.")
        try:
            re.compile(self.extract or "")
        except re.error as error:
            raise InvalidRequest(f"{self.extract!r} is no regular expression: {error}.") from None


def api_key(model: Model) -> str:
    """Return the key that the endpoint gets. Local servers take any."""
    return (model.api_key or os.environ.get("OPENAI_API_KEY", "")).strip() or "none"


class EndpointError(OpenEnvError):
    """The endpoint gave no usable reply, retries included."""

    code = "ENDPOINT_ERROR"


class EndpointRefused(EndpointError):
    """The key, the path or the model's name is wrong, so every request would fail."""


class ContextFull(EndpointError):
    """The conversation is longer than the model's context."""


class _Function(BaseModel):
    name: str
    arguments: str | dict[str, Any] | None = None


class ToolCall(BaseModel):
    """One call in a reply. Some servers leave the id out, or send the arguments as an object."""

    id: str | None = None
    function: _Function


class _Reply(BaseModel):
    content: str | None = None
    tool_calls: list[ToolCall] | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None


class _Choice(BaseModel):
    message: _Reply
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

    def facts(self) -> dict[str, Any]:
        """Return what the endpoint said beside the message, without what it left out."""
        choice, usage = self.choices[0], self.usage or _Usage()
        facts = {
            "finish_reason": choice.finish_reason,
            **usage.model_dump(),
            "reasoning": choice.message.reasoning or choice.message.reasoning_content,
            "prompt_token_ids": self.prompt_token_ids,
            "token_ids": choice.token_ids,
            "logprobs": choice.logprobs,
        }
        return {name: value for name, value in facts.items() if value is not None}


@functools.cache
def _certificates(file: str | None, folder: str | None) -> ssl.SSLContext:
    """They are slow to load, so clients share them while the variables that choose them hold."""
    import httpx2

    return httpx2.create_ssl_context()


class ModelClient:
    """Asks one model for completions, with retries. Use it within one event loop.

    Raises:
        InvalidRequest: The ``openai`` package is missing.
    """

    def __init__(self, model: Model) -> None:
        try:
            import openai
        except ModuleNotFoundError:
            raise InvalidRequest(
                "A model needs the 'eval' extra of openenv-runtime: run pip install '.[eval]' in "
                "its checkout."
            ) from None
        self.model = model
        url = urllib.parse.urlsplit(model.url)
        path = url.path.rstrip("/").removesuffix("/chat/completions")
        self._host = url.netloc.rpartition("@")[2]
        certificates = _certificates(os.getenv("SSL_CERT_FILE"), os.getenv("SSL_CERT_DIR"))
        self._new_client: Callable[[], openai.AsyncOpenAI] = lambda: openai.AsyncOpenAI(
            base_url=url._replace(path=path, query="").geturl(),
            default_query=dict(urllib.parse.parse_qsl(url.query)),
            api_key=api_key(model),
            max_retries=model.retries,
            timeout=model.timeout,
            http_client=openai.DefaultAsyncHttpxClient(verify=certificates),
        )
        self._clients = [self._new_client()]
        #: A client, once for each request that it can still take.
        self._free = self._clients * _REQUESTS_PER_CLIENT

    async def complete(
        self, messages: Sequence[Message], tools: Sequence[Mapping[str, Any]] = ()
    ) -> Completion:
        """Return the model's next message.

        Raises:
            EndpointRefused: The endpoint answered 401, 403 or 404.
            ContextFull: It said that the conversation is too long.
            EndpointError: It failed in another way, or its reply is no chat completion.
        """
        import openai

        body = {**self.model.request, "model": self.model.name, "messages": messages}
        if tools:
            body["tools"] = tools
        if not self._free:
            self._clients.append(self._new_client())
            self._free += self._clients[-1:] * _REQUESTS_PER_CLIENT
        client = self._free.pop()
        try:
            # `chat.completions.create` would walk the whole conversation in Python at each turn.
            reply = await client.post("/chat/completions", body=body, cast_to=object)
            return Completion.model_validate(reply)
        except openai.APIStatusError as error:
            said = self._failure(f"answered {error.status_code}: {error.body}")
            if _CONTEXT_FULL.intersection(map(str, (error.code, error.type))):
                raise ContextFull(said) from None
            if error.status_code in _HOPELESS:
                fix = "Check the model's name, its URL and OPENAI_API_KEY."
                raise EndpointRefused(f"{said} {fix}") from None
            raise EndpointError(said) from None
        except openai.APIError as error:
            cause = str(error.__cause__ or "") or error.message
            raise EndpointError(self._failure(f"did not answer: {cause}")) from None
        except ValidationError:
            raise EndpointError(self._failure(f"sent no chat completion: {reply}")) from None
        except ValueError as error:
            raise EndpointError(self._failure(f"sent no chat completion: {error}")) from None
        finally:
            self._free.append(client)

    async def close(self) -> None:
        """Close the connections."""
        for client in self._clients:
            await client.close()

    def _failure(self, what: str) -> str:
        if (key := api_key(self.model)) != "none":  # Endpoints quote a key that they refuse.
            what = what.replace(key, "[secret]")
        return f"The endpoint at {self._host} {' '.join(what.split()):.500}"
