"""A language model as the player of one episode: results become messages, and replies actions."""

from __future__ import annotations

import base64
import collections
import dataclasses
import io
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

import numpy as np

from openenv.adapters.endings import OLLAMA, ContextFull, EndpointError, UnreadableReply, is_cut
from openenv.adapters.model_tools import EPISODE_OVER, Tool, as_text
from openenv.core.env.arrays import NDArray
from openenv.core.env.description import CodeBlock
from openenv.core.protocol.plain import to_plain
from openenv.core.seats import Result
from openenv.errors import InvalidRequest
from openenv.evaluation.model import Model, ModelClient
from openenv.evaluation.policies import Player
from openenv.evaluation.replies import (
    Completion,
    Message,
    encodable,
    fenced_code,
    parse_arguments,
    sendable,
    without_thinking,
)
from openenv.evaluation.tasks import typed_value

#: Beside a picture, a larger array is left out of the text: it is most likely that picture.
_LARGEST_ARRAY_AS_TEXT = 1024
_CUT_OFF = "The reply was cut off before its end, so it holds no action. Be briefer."


class Interface:
    """How a model acts in one environment: its tools, its instructions and its plain replies.

    Args:
        model: Who plays.
        tools: The environment's tools.
        about: What the environment says that it is.
        code_block: What a reply with a fenced block stands for, if anything.

    Raises:
        InvalidRequest: The model gets no tools, and the action is not one field.
    """

    def __init__(
        self, model: Model, tools: Sequence[Tool], about: str, code_block: CodeBlock | None = None
    ) -> None:
        self._model, self._about, self._code_block = model, about, code_block
        self._tools = {tool.name: tool for tool in tools}
        self._field: tuple[str, dict[str, Any]] | None = None
        if tools and tools[0].is_step:
            fields = tools[0].schema["properties"]
            if len(names := tools[0].schema.get("required") or list(fields)) == 1:
                self._field = names[0], fields.get(names[0], {})
        if self._field is None and code_block is None and not model.tools:
            raise InvalidRequest(
                "This environment's action is not one field, so plain text cannot fill it. Let "
                "the model use tools."
            )
        #: A tool environment need not end its episodes, so a plain reply may say that it is done.
        self.may_stop = not any(tool.is_step for tool in tools)
        #: The tools as a request lists them.
        self.offered = [_declared(tool) for tool in tools] if model.tools else []

    def prompt(self, given: str | list[Message] | None) -> list[Message]:
        """Return the opening messages. The last is the user's, and the observation joins it."""
        messages = [{"role": "user", "content": given}] if isinstance(given, str) else given or []
        system = self._model.system if given or self._model.system else self._instructions()
        if system:
            others = [one for one in messages if one["role"] != "system"]
            messages = [{"role": "system", "content": system}, *others]
        if not messages or messages[-1]["role"] != "user":
            messages = [*messages, {"role": "user", "content": ""}]
        return messages

    def action_of_call(self, function: Mapping[str, str]) -> dict[str, Any]:
        """Return the action that a tool call stands for, or raise ``InvalidRequest``."""
        if (tool := self._tools.get(function["name"])) is None:
            known = ", ".join(self._tools)
            raise InvalidRequest(f"There is no tool {function['name']!r}. Call one of: {known}.")
        try:
            return tool.action(parse_arguments(function["arguments"]))
        except ValueError as error:
            raise InvalidRequest(
                f"The arguments must be one JSON object. {error}: {function['arguments']:.500}"
            ) from None

    def action_of_text(self, text: str) -> dict[str, Any]:
        """Return the action that a plain reply stands for, or raise ``InvalidRequest``."""
        if self._code_block is not None:
            return self._action_of_code(self._code_block, without_thinking(text))
        if self._field is None:
            raise InvalidRequest(f"Act by calling one of the tools: {', '.join(self._tools)}.")
        if not (text := without_thinking(text)).strip():
            raise InvalidRequest("The reply holds no answer.")
        if (extracted := self._extracted(text)) is not None:
            text = extracted
        name, schema = self._field
        return {name: typed_value(text.strip(), schema)}

    def _extracted(self, text: str) -> str | None:
        found = list(re.finditer(self._model.extract or "(?!)", text, re.DOTALL))
        return found[-1][min(1, found[-1].re.groups)] or "" if found else None

    def _action_of_code(self, block: CodeBlock, text: str) -> dict[str, Any]:
        extracted = self._extracted(text) or ""
        if not (code := fenced_code(extracted or text) or extracted).strip():
            or_call = ", or call a tool" if self._model.tools else ""
            raise InvalidRequest(f"The reply holds no code. Put it in one fenced block{or_call}.")
        return block.action | {block.action_field: code}

    def _instructions(self) -> str:
        how = "Act by calling a tool. Its result is what you observe next."
        if self._code_block is not None:
            how = f"{how} Or submit by replying" if self._model.tools else "Reply"
            how += " with your whole code in one fenced block."
        elif self._field is not None and not self._model.tools:
            name, schema = self._field
            meaning = f" ({schema['description']})" if "description" in schema else ""
            how = f"Each message is what you observe. Reply with only your next {name}{meaning}."
        return f"You are the agent in an environment. {self._about}\n{how}"


def _declared(tool: Tool) -> dict[str, Any]:
    schema = {key: one for key, one in tool.schema.items() if key not in ("title", "description")}
    function = {"name": tool.name, "description": tool.description, "parameters": schema}
    return {"type": "function", "function": function}


class _Growth:
    """Notices an endpoint that drops old messages to fit its context, and does not say so."""

    def __init__(self) -> None:
        self._tokens, self._provider, self._role = 0, None, ""
        #: Some endpoints report a made-up count, which never grows.
        self._counts = False
        self._has_thought = False

    def check(self, completion: Completion, last_role: str) -> None:
        """Raise ``ContextFull`` if a longer conversation was read as no more tokens."""
        facts, text = completion.facts(), completion.choices[0].message.text
        before, now = self._tokens, facts.get("prompt_tokens", 0)
        # At a user's message, chat templates drop the thinking that led to earlier tool calls.
        may_shrink = self._has_thought and (self._role, last_role) == ("tool", "user")
        if before and now and completion.provider == self._provider and not may_shrink:
            if now <= before and (self._counts or completion.system_fingerprint == OLLAMA):
                raise ContextFull(
                    f"The endpoint dropped messages to fit its context: it read {before:,} tokens, "
                    f"and then {now:,} of a longer conversation."
                )
            self._counts |= now > before
        self._tokens, self._provider, self._role = now, completion.provider, last_role
        self._has_thought |= "reasoning" in facts or without_thinking(text) != text


class ChatPlayer(Player):
    """Holds one episode's conversation.

    Args:
        client: Asks the model.
        interface: The tools and the meaning of plain replies.
        prompt: The task's own text or messages, if it has any.
        render: Returns the session's picture, for a model that is shown one.
    """

    def __init__(
        self,
        client: ModelClient,
        interface: Interface,
        prompt: str | list[Message] | None,
        render: Callable[[], Awaitable[NDArray]],
    ) -> None:
        self._client, self._interface, self._render = client, interface, render
        self._prompt = interface.prompt(prompt)
        self._messages: list[Message] = []
        #: The model's messages as the endpoint gets them back, by their place.
        self._sent_back: dict[int, Message] = {}
        self._growth = _Growth()
        self._has_acted = False
        self._completions: list[dict[str, Any]] = []
        #: The calls of the last reply that have no result yet. The first is under way.
        self._calls: collections.deque[Message] = collections.deque()

    async def act(self, result: Result) -> dict[str, Any] | None:
        if not self._messages:
            await self._show(result)
        if not self._calls:
            text = await self._ask()
            if not self._calls:
                if self._interface.may_stop and self._has_acted:
                    self.end = "no_action"
                    return None
                return self._interface.action_of_text(text)
        return self._interface.action_of_call(self._calls[0]["function"])

    async def see(self, result: Result) -> None:
        self._has_acted = True
        await self._show(result)

    async def _show(self, result: Result) -> None:
        images = self._client.model.images
        fields = _without_large_arrays(result.observation) if images else result.observation
        self._tell(as_text(dataclasses.replace(result, observation=to_plain(fields))))
        # Only a user's message can hold a picture, and none may come between a reply's results.
        if images and not self._calls:
            part = {"type": "image_url", "image_url": {"url": _data_url(await self._render())}}
            self._join_user_message([part])

    def hear_refusal(self, error: InvalidRequest) -> None:
        self._tell(f"Error: {error}")

    def transcript(self) -> dict[str, Any]:
        """Close the conversation, and return its fields of a rollout's row."""
        while self._calls:  # An endpoint, or a chat template, refuses a call without a result.
            self._tell(EPISODE_OVER)
        tokens = {}
        for name in ("prompt_tokens", "completion_tokens"):
            counts = [one[name] for one in self._completions if name in one]
            tokens[name] = sum(counts) if len(counts) == len(self._completions) else None
        return {
            "turns": len(self._completions),
            **tokens,
            "prompt": self._prompt,
            "messages": self._messages,
            "completions": self._completions,
        }

    async def _ask(self) -> str:
        """Return the next reply's text and queue its calls, or raise ``InvalidRequest``."""
        history = [self._sent_back.get(place, one) for place, one in enumerate(self._messages)]
        try:
            completion = await self._client.complete(history, self._interface.offered)
        except UnreadableReply:
            raise InvalidRequest("The reply could not be parsed. Mind a call's format.") from None
        except ContextFull as error:
            if self._completions:
                raise
            raise EndpointError(str(error)) from None  # The model has had no part in that.
        self._growth.check(completion, history[-1]["role"])
        self._completions.append(completion.facts())
        choice = completion.choices[0]
        message = choice.message.as_sent(len(self._completions))
        self._sent_back[len(self._messages)] = sendable(message)
        self._messages.append(message)
        self._calls.extend(message.get("tool_calls", ()))
        if is_cut(choice.finish_reason):
            while len(self._calls) > 1:  # The refusal answers the last.
                self._tell(f"Error: {_CUT_OFF}")
            raise InvalidRequest(_CUT_OFF)
        return str(encodable(choice.message.text))

    def _tell(self, text: str) -> None:
        text = encodable(text)
        if self._calls:
            call = self._calls.popleft()
            self._messages.append({"role": "tool", "tool_call_id": call["id"], "content": text})
            return
        self._messages = self._messages or list(self._prompt)
        self._join_user_message(text)

    def _join_user_message(self, more: str | list[Message]) -> None:
        """Add to the user's last message, since chat templates want the roles to alternate."""
        held = self._messages.pop()["content"] if self._messages[-1]["role"] == "user" else ""
        content: str | list[Message]
        if isinstance(held, str) and isinstance(more, str):
            content = "\n\n".join(filter(None, (held, more)))
        else:
            content = [*_parts(held), *_parts(more)]
        self._messages.append({"role": "user", "content": content})


def _parts(content: str | list[Message]) -> list[Message]:
    if isinstance(content, list):
        return content
    return [{"type": "text", "text": content}] if content else []


def _without_large_arrays(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_large_arrays(one) for key, one in value.items()}
    return None if isinstance(value, np.ndarray) and value.size > _LARGEST_ARRAY_AS_TEXT else value


def _data_url(picture: NDArray) -> str:
    from PIL import Image

    encoded = io.BytesIO()
    Image.fromarray(np.asarray(picture, np.uint8)).save(encoded, "PNG")
    return f"data:image/png;base64,{base64.b64encode(encoded.getvalue()).decode()}"
