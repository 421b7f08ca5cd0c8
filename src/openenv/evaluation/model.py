"""A language model behind an OpenAI-compatible endpoint, and the client that asks it."""

from __future__ import annotations

import contextlib
import functools
import ipaddress
import os
import re
import ssl
import urllib.parse
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from pydantic import ValidationError

from openenv.adapters.endings import EndpointError, EndpointRefused, endpoint_failure
from openenv.errors import InvalidRequest
from openenv.evaluation.replies import Completion, Message

_OWN_FIELDS = ("model", "messages", "tools", "stream", "n")
_NO_KEY = "none"
#: The `openai` package adds others from this process's variables, such as the organisation.
_PLAIN_HEADERS = re.compile("host|accept.*|content-.*|connection|user-agent|authorization")
#: A client checks each of its connections at every request, so a few small ones are far cheaper.
_REQUESTS_PER_CLIENT = 8


@dataclass(frozen=True)
class Model:
    """A language model that plays, and how it is spoken to. It needs the ``eval`` extra.

    Args:
        name: The model's name at the endpoint.
        url: An OpenAI-compatible base, which usually ends in ``/v1``.
        api_key: The endpoint's key. The default is ``OPENAI_API_KEY`` for OpenAI, for
            ``OPENAI_BASE_URL`` and for this machine, and none for any other host.
        key_env: The variable that holds the key, in place of ``api_key``.
        request: More fields of each request, such as ``temperature`` or ``logprobs``.
        system: The system message. The default says what the environment is and how to act.
        tools: Offer tools. Without them the action must be one field, which each reply fills.
        extract: A regular expression. In a plain reply, its last match is the action, or that
            match's first group.
        images: Show the environment's picture with each observation.
        retries: How often to repeat a request after a 429, a 5xx, an abort or a broken connection.
        timeout: Seconds to wait for one reply.

    Raises:
        InvalidRequest: ``url``, ``extract`` or ``request`` is malformed, or ``key_env`` is unset.
    """

    name: str
    url: str
    _: KW_ONLY
    api_key: str | None = field(default=None, repr=False)
    key_env: str | None = None
    request: Mapping[str, Any] = field(default_factory=dict)
    system: str | None = None
    tools: bool = True
    extract: str | None = None
    images: bool = False
    retries: int = 5
    timeout: float = 600.0

    def __post_init__(self) -> None:
        if not re.match(r"https?://[^/\s]", self.url or "") or not _origin(self.url):
            raise InvalidRequest("The model's URL must look like http://localhost:8000/v1.")
        if self.key_env is not None and not os.environ.get(self.key_env, "").strip():
            # Not by name, since a common slip is to give the key itself.
            raise InvalidRequest(
                "The variable that --model-key-env names is not set. Give its name, without a $."
            )
        if taken := [name for name in _OWN_FIELDS if name in self.request]:
            raise InvalidRequest(f"The request's {taken[0]!r} cannot be set: it is managed here.")
        try:
            re.compile(self.extract or "")
        except re.error as error:
            raise InvalidRequest(f"{self.extract!r} is no regular expression: {error}.") from None


def _origin(url: str) -> tuple[str, str, int] | None:
    with contextlib.suppress(ValueError):
        parts = urllib.parse.urlsplit(url)
        if parts.hostname and "\\" not in parts.netloc:  # Parsers disagree on a backslash.
            return parts.scheme, parts.hostname, parts.port or (80, 443)[parts.scheme == "https"]
    return None


def _is_loopback(url: str) -> bool:
    host = urllib.parse.urlsplit(url).hostname or ""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return address.is_loopback or address.is_unspecified  # Servers print 0.0.0.0 as their URL.


def _is_trusted(url: str) -> bool:
    """Whether this endpoint may get what the ``OPENAI_*`` variables hold."""
    scheme, host, _ = origin = _origin(url) or ("", "", 0)
    at_openai = scheme == "https" and f".{host}".endswith(".api.openai.com")
    return at_openai or origin == _origin(os.getenv("OPENAI_BASE_URL", "")) or _is_loopback(url)


def api_key(model: Model) -> str:
    """Return the key that the endpoint gets. Local servers take any."""
    variable = model.key_env or ("OPENAI_API_KEY" if _is_trusted(model.url) else "")
    return (model.api_key or os.environ.get(variable, "")).strip() or _NO_KEY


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
        self.model, self._key = model, api_key(model)
        url = urllib.parse.urlsplit(model.url)
        path = url.path.rstrip("/").removesuffix("/chat/completions")
        self._host = url.netloc.rpartition("@")[2]
        certificates = _certificates(os.getenv("SSL_CERT_FILE"), os.getenv("SSL_CERT_DIR"))
        hooks: dict[str, list[Any]] = {
            "request": [] if _is_trusted(model.url) else [self._strip],
            "response": [self._judge],
        }
        self._new_client: Callable[[], openai.AsyncOpenAI] = lambda: openai.AsyncOpenAI(
            base_url=url._replace(path=path, query="").geturl(),
            default_query=dict(urllib.parse.parse_qsl(url.query)),
            api_key=self._key,
            max_retries=model.retries,
            timeout=model.timeout,
            http_client=openai.DefaultAsyncHttpxClient(
                verify=certificates,
                event_hooks=hooks,
                trust_env=not _is_loopback(model.url),  # A proxy would read the key.
            ),
        )
        self._clients = [self._new_client()]
        #: A client, once for each request that it can still take.
        self._free = self._clients * _REQUESTS_PER_CLIENT

    async def complete(
        self, messages: Sequence[Message], tools: Sequence[Mapping[str, Any]] = ()
    ) -> Completion:
        """Return the model's next message.

        Raises:
            EndpointError: There is none. The subclass says why.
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
            raise error.response.extensions["failure"] from None
        except openai.APIError as error:
            cause = str(error.__cause__ or "") or error.message
            raise EndpointError(self._failure(f"did not answer: {cause}")) from None
        except ValidationError:
            raise EndpointError(self._failure(f"sent no completion: {reply}")) from None
        except ValueError as error:
            raise EndpointError(self._failure(f"sent no completion: {error}")) from None
        finally:
            self._free.append(client)

    async def close(self) -> None:
        """Close the connections."""
        for client in self._clients:
            await client.close()

    async def _strip(self, request: Any) -> None:
        for name in [name for name in request.headers if not _PLAIN_HEADERS.fullmatch(name)]:
            del request.headers[name]
        if request.headers.get("authorization", "").startswith("Bearer"):
            request.headers["authorization"] = f"Bearer {self._key}"

    async def _judge(self, response: Any) -> None:
        """Have the client retry the endpoint's own failures in any status, and no others."""
        if response.has_redirect_location:
            return
        await response.aread()
        try:
            body = response.json()
        except ValueError:
            body = response.text
        if (failure := endpoint_failure(response.status_code, body)) is None:
            return
        kind, said = failure
        fix = self._advice() if kind is EndpointRefused else ""
        response.extensions["failure"] = kind(self._failure(said) + fix)
        if kind is not EndpointError:  # Asking again would give the model another try.
            response.headers["x-should-retry"] = "false"
        if response.is_success:
            response.status_code = 502

    def _advice(self) -> str:
        if self._key == _NO_KEY and not _is_trusted(self.model.url):
            return (
                " No key was sent, as OPENAI_API_KEY is not for this host. Name the variable that "
                "holds its key with --model-key-env."
            )
        key = "the key" if self.model.api_key else self.model.key_env or "OPENAI_API_KEY"
        return f" Check the model's name, its URL and {key}."

    def _failure(self, what: str) -> str:
        if self._key != _NO_KEY:  # Endpoints quote a key that they refuse.
            what = what.replace(self._key, "[secret]")
        return f"The endpoint at {self._host} {' '.join(what.split()):.500}"
