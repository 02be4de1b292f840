"""A chat model as layers and judges use it: ask, validate, ask again."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, overload

from pydantic import BaseModel, ValidationError

from memory_toolkits.core.errors import ItemError
from memory_toolkits.inference_utils.backend import CHAT, Json
from memory_toolkits.inference_utils.calls.scope import Exchange, Scope
from memory_toolkits.inference_utils.model_spec import ModelSpec
from memory_toolkits.inference_utils.replies import find_json_object, read_reply, strict_schema

ResultT = TypeVar("ResultT")
ReplyT = TypeVar("ReplyT", bound=BaseModel)

ATTEMPTS = 3


def _complaint(error: ValueError) -> str:
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    return str(error)[:200]


def _with_complaint(request: Json, complaint: str) -> Json:
    """At temperature 0 the same prompt would only earn the same reply."""
    *earlier, last = request["messages"]
    note = f"\n\n(An earlier reply could not be used: {complaint}. Follow the format exactly.)"
    return {**request, "messages": [*earlier, {**last, "content": last["content"] + note}]}


class ChatModel:
    """Every call is journalled and counted, and may come from any thread or event loop.

    `operation` names the purpose in the usage record. `key` keeps equal requests from different
    threads apart, so that each gets its own reply back when the journal is replayed.
    """

    def __init__(self, scope: Scope, model: ModelSpec) -> None:
        self.scope = scope
        self.model = model
        self.name = self.model.name

    @overload
    def ask(
        self, prompt: str, *, operation: str, parse: Callable[[str], ResultT], **options: Any
    ) -> ResultT: ...

    @overload
    def ask(self, prompt: str, *, operation: str, **options: Any) -> str: ...

    def ask(
        self,
        prompt: str,
        *,
        operation: str,
        parse: Callable[[str], Any] = str,
        system: str | None = None,
        role: str = "user",
        key: str = "",
        max_tokens: int | None = 512,
        keep_cut_off: bool = False,
        temperature: float = 0.0,
        schema: Json | None = None,
        schema_name: str = "reply",
        any_json: bool = False,
        attempts: int = ATTEMPTS,
        **unknown: Any,
    ) -> Any:
        """The reply as `parse` reads it. `ItemError` once the attempts are used up."""
        if unknown:
            raise TypeError(f"ask() has no option {', '.join(unknown)}")
        messages = [{"role": "system", "content": system}] if system else []
        request: Json = {
            "model": self.model.id,
            "messages": [*messages, {"role": role, "content": prompt}],
            **({"max_tokens": max_tokens} if max_tokens else {}),
            "temperature": temperature,
        }
        if schema:
            request["response_format"] = {
                "type": "json_schema",
                "json_schema": {"name": schema_name, "strict": True, "schema": schema},
            }
        elif any_json:
            request["response_format"] = {"type": "json_object"}
        call = self.scope.begin_call(CHAT, request, operation, key, self.model)
        talk = partial(self._until_usable, request, parse, keep_cut_off, attempts)
        retry_round = 0
        while True:
            try:
                return self.scope.converse(call, talk, retry_round)
            except ItemError:
                retry_round += 1
                if not self.scope.has_round(call, retry_round):
                    raise

    def ask_json(
        self,
        prompt: str,
        reply_type: type[ReplyT],
        *,
        operation: str,
        schema: Json | None = None,
        check: Callable[[ReplyT], None] | None = None,
        **options: Any,
    ) -> ReplyT:
        """The reply as a `reply_type` that `check` accepts. The options are those of `ask`."""

        def parse(text: str) -> ReplyT:
            reply = reply_type.model_validate(find_json_object(text))
            if check:
                check(reply)
            return reply

        return self.ask(
            prompt,
            operation=operation,
            parse=parse,
            schema=schema or strict_schema(reply_type),
            schema_name=reply_type.__name__,
            **options,
        )

    def send(
        self,
        route: str,
        body: Json,
        *,
        operation: str,
        key: str = "",
        rejects: Callable[[Json], object] | None = None,
    ) -> Json:
        """One request in the OpenAI format, and its reply unread.

        A reply that the caller `rejects` is returned if it is this work's own, and never inherited.
        """
        request = {**body, "model": self.model.id}
        call = self.scope.begin_call(route, request, operation, key, self.model)
        replies: list[Json] = []

        def talk(exchange: Exchange) -> None:
            replies.append(exchange(request))
            if rejects and rejects(replies[-1]):
                raise ItemError("rejected_reply")

        try:
            self.scope.converse(call, talk)
        except ItemError as error:
            if error.kind != "rejected_reply":
                raise
        return replies[-1]

    async def ask_async(self, prompt: str, **options: Any) -> Any:
        return await asyncio.to_thread(lambda: self.ask(prompt, **options))

    async def ask_json_async(self, prompt: str, reply_type: type[ReplyT], **options: Any) -> ReplyT:
        return await asyncio.to_thread(lambda: self.ask_json(prompt, reply_type, **options))

    async def send_async(self, route: str, body: Json, **options: Any) -> Json:
        return await asyncio.to_thread(self.send, route, body, **options)

    def _until_usable(
        self,
        first: Json,
        parse: Callable[[str], ResultT],
        keep_cut_off: bool,
        attempts: int,
        exchange: Exchange,
    ) -> ResultT:
        request = first
        for _ in range(attempts):
            text, cut_off = read_reply(exchange(request))
            try:
                # JSON that parses is whole, even if padding ran into the limit. Prose may not be.
                is_whole = not cut_off or ("response_format" in first and text.endswith("}"))
                if text and (is_whole or keep_cut_off):
                    return parse(text)
                failure = ItemError("empty_reply")
            except ValueError as error:
                failure = ItemError("unreadable_reply", _complaint(error))
            if cut_off and "max_tokens" in request:
                failure = ItemError("cut_off", f"no end within {request['max_tokens']} tokens")
                request = {**request, "max_tokens": request["max_tokens"] * 2}
            elif text:
                request = _with_complaint(first, failure.detail)
        raise failure
