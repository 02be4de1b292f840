"""A memory system in another process, which speaks our protocol over HTTP."""

import os
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import Field, PositiveInt, SecretStr

from memory_toolkits.core.errors import InputError, ItemError, PluginError
from memory_toolkits.core.storage import to_json
from memory_toolkits.core.types import Query
from memory_toolkits.inference_utils.backend import Json
from memory_toolkits.inference_utils.calls.gateway import Gateway
from memory_toolkits.inference_utils.endpoints import Endpoint, make_endpoint
from memory_toolkits.inference_utils.providers.openai_compatible.transport import NetworkError
from memory_toolkits.layers.interface.config import Affects, setting
from memory_toolkits.layers.interface.hooks import BrokenContract, OutsideSystem
from memory_toolkits.layers.interface.services import Services
from memory_toolkits.layers.outside import protocol
from memory_toolkits.layers.outside.client import BRIEF_SECONDS, Client, ReplyT, ServiceUrl
from memory_toolkits.layers.outside.layer import OutsideConfig, OutsideLayer

_TOKEN_VARIABLE = "MEMTK_REMOTE_TOKEN"


class RemoteConfig(OutsideConfig):
    url: ServiceUrl = setting(
        ..., "The service's address, without `/v1`. It is stored, so it may hold no password."
    )
    name: str = setting(
        "",
        "The row's name, which tells apart systems at one address. By default the host and port.",
    )
    batch_turns: PositiveInt = setting(100, "The most turns in one add.")
    own_answers: Annotated[bool, Affects.SEARCH] = setting(
        False, "Ask the service's `answer` route, in place of the shared answer prompt."
    )
    token_env: Annotated[str | None, Affects.NOTHING] = setting(
        None, "The variable that holds the token. By default `MEMTK_REMOTE_TOKEN`."
    )
    token_header: Annotated[str, Affects.NOTHING, Field(pattern=r"^[A-Za-z0-9_-]+$")] = setting(
        "Authorization",
        "`Authorization` gets `Bearer TOKEN`, and any other header the token alone.",
    )


class Remote(OutsideLayer[RemoteConfig]):
    config_class = RemoteConfig

    def __init__(self, config: RemoteConfig, services: Services) -> None:
        super().__init__(config, services)
        self.batch_turns = config.batch_turns
        self._client = Client(_endpoint(config), services.scope.gateway)

    def add_batch(self, request: protocol.Add) -> Json:
        added = self._send(request, protocol.Added)
        self.require_turns(added.turns)
        return added.model_dump()

    def poll(self, request: protocol.Wait) -> protocol.State:
        return self._send(request, protocol.State)

    def search(self, request: protocol.Search) -> protocol.Found:
        return self._send(request, protocol.Found)

    def delete(self, namespace: str) -> None:
        self._send(protocol.Delete(namespace=namespace), protocol.Reply, briefly=True)

    def answer(self, query: Query) -> str:
        request = protocol.Answer(namespace=self.namespace, key=uuid.uuid4().hex, query=query)
        send = partial(self._send, request, protocol.Answered)
        return self._once(request, protocol.Answered, send).answer

    @classmethod
    def answers_itself(cls, config: RemoteConfig) -> bool:
        return config.own_answers

    @classmethod
    def label_suffix(cls, config: RemoteConfig) -> str:
        return config.name or urlsplit(config.url).netloc

    @classmethod
    def caveats(cls, config: RemoteConfig) -> list[str]:
        return ["A service chose its own models and reported its own use. Times include HTTP."]

    @classmethod
    def outside_system(cls, config: RemoteConfig) -> OutsideSystem:
        return OutsideSystem(config.url, partial(_service_name, config))

    def outside_checks(self) -> dict[str, Callable[[], None]]:
        return {"repeated add": self._check_repeated_add, "delete": self._check_delete}

    def _check_repeated_add(self) -> None:
        held, sent = self._send(next(self._adds()), protocol.Added).turns, len(self.turns)
        if held != sent:
            raise BrokenContract(f"An add with a known key took it from {sent} turns to {held}.")

    def _check_delete(self) -> None:
        for _ in range(2):  # A namespace that is absent is no error.
            self.delete(self.namespace)
        state = self.poll(protocol.Wait(namespace=self.namespace))
        if state.turns:
            raise BrokenContract(f"A deleted namespace still holds {state.turns} turns.")

    def _send(self, request: protocol.Request, kind: type[ReplyT], briefly: bool = False) -> ReplyT:
        route = f"{protocol.PREFIX}/{request.route}"
        return self._client.send("POST", route, request.model_dump(), kind, briefly=briefly)


def _service_name(config: RemoteConfig, gateway: Gateway) -> str | None:
    """From a single attempt, since a run whose work is all done needs no service."""
    client, route = Client(_endpoint(config), gateway), f"{protocol.PREFIX}/wait"
    body = to_json(protocol.Wait(namespace="memtk-none").model_dump())
    with suppress(NetworkError, PluginError, ItemError):
        response = client.exchange("POST", route, body, BRIEF_SECONDS)
        return client.read(route, response, protocol.State).service
    return None


def _endpoint(config: RemoteConfig) -> Endpoint:
    token = os.environ.get(config.token_env or _TOKEN_VARIABLE, "")
    # The name is not shown: it may be the token itself.
    place = "the variable that token_env names" if config.token_env else _TOKEN_VARIABLE
    if config.token_env and not token:
        raise InputError("Remote: the environment variable that token_env names is not set.")
    endpoint = replace(make_endpoint(config.url, token, "Remote's token"), key_place=place)
    if not token or config.token_header.casefold() == "authorization":
        return endpoint
    header = config.token_header, SecretStr(endpoint.api_key)
    return replace(endpoint, api_key="", headers=(header,))
