import dataclasses
import itertools
import json
import pickle
import uuid
from datetime import date

import openai
import pytest

from memory_toolkits import route_openai
from memory_toolkits.core.errors import FatalError
from memory_toolkits.core.types import Memory
from memory_toolkits.inference_utils.calls.gateway import Gateway
from memory_toolkits.layers.interface.base import MemoryLayer
from memory_toolkits.layers.registry import make_config
from memory_toolkits.workflows.conformance import check_layer
from tests.support.mock_server import error_reply, prompt_of

pytestmark = pytest.mark.slow


class Sound(MemoryLayer):
    def __init__(self, config, services):
        super().__init__(config, services)
        self.notes = []

    def prompt(self, turn):
        return turn.dated

    def add_message(self, turn):
        self.notes.append([turn.id, self.services.llm.ask(self.prompt(turn), operation="note")])

    def retrieve(self, query, k):
        return [Memory(text, text, source_ids=(turn_id,)) for turn_id, text in self.notes[:k]]

    def save_memory(self, folder):
        (folder / "notes.json").write_text(json.dumps(self.notes))

    def load_memory(self, folder):
        self.notes = json.loads((folder / "notes.json").read_text())


class Shares(Sound):
    everyones = {}  # noqa: RUF012

    def finish(self):
        self.everyones.update(self.notes)
        self.notes = list(self.everyones.items())


class Lends(Sound):
    lends_memory = True

    def borrow_memory(self, source):
        self.notes = source.notes


class BorrowsHalf(Lends):
    lends_memory = True

    def borrow_memory(self, source):
        self.notes = source.notes[1:]


class EmptiesItsLender(Lends):
    lends_memory = True

    def close(self):
        self.notes.clear()


class IgnoresK(Sound):
    def retrieve(self, query, k):
        return super().retrieve(query, 10)


class InventsIds(Sound):
    def retrieve(self, query, k):
        return [dataclasses.replace(m, source_ids=("note-1",)) for m in super().retrieve(query, k)]


class ForgetsOnLoad(Sound):
    def load_memory(self, folder):
        super().load_memory(folder)
        self.notes.pop()


class StartsAgainAfterLoad(Sound):
    unread = ()

    def add_message(self, turn):
        self.unread = [*self.unread, turn]

    def finish(self):
        self.notes = [[turn.id, turn.text] for turn in self.unread]


class Pickles(Sound):
    def save_memory(self, folder):
        super().save_memory(folder)
        (folder / "index.bin").write_bytes(pickle.dumps(self.notes))


class WritesOnLoad(Sound):
    def load_memory(self, folder):
        super().load_memory(folder)
        (folder / "lock").touch()


class EmbedsOnLoad(Sound):
    def load_memory(self, folder):
        super().load_memory(folder)
        self.services.embedder.embed([text for _, text in self.notes])


class BatchesOtherwise(Sound):
    def add_messages(self, turns):
        super().add_messages(turns[::-1])


class UsesToday(Sound):
    def prompt(self, turn):
        return f"Today is {date.today()}. {turn.dated}"


class UsesChance(Sound):
    def prompt(self, turn):
        return f"{uuid.uuid4()} {turn.dated}"


class CallsTheSdk(Sound):
    def add_message(self, turn):
        with openai.OpenAI() as client:
            reply = client.responses.create(model="a-library-default", input=turn.dated)
        self.notes.append([turn.id, reply.output_text])


class RoutesTheSdk(CallsTheSdk):
    def add_message(self, turn):
        with route_openai(self.services):
            super().add_message(turn)


class RemembersNothing(Sound):
    def add_message(self, turn):
        pass


class Crashes(Sound):
    def retrieve(self, query, k):
        return self.index


def problems(layer_class):
    config = make_config(layer_class, {"llm_model": "gpt-4o-mini", "embedder": "some-embedder"})
    with Gateway() as gateway:
        return {c.name: c.problem for c in check_layer(layer_class, config, gateway) if c.problem}


@pytest.fixture(autouse=True)
def _sampling_model(server):
    samples = itertools.count()
    server.reply = lambda body: f"{prompt_of(body)} (sample {next(samples)})"


@pytest.mark.parametrize("layer_class", [Sound, Lends, RoutesTheSdk])
def test_a_sampling_model_fails_no_sound_layer_and_is_paid_once_a_turn(layer_class, server):
    assert problems(layer_class) == {}
    assert len(server.chats) == 9


@pytest.mark.parametrize(
    ("layer_class", "failed", "words"),
    [
        (Shares, ["isolation"], "another's memory"),
        (IgnoresK, ["at most k"], "k=1 it returned 7"),
        (InventsIds, ["source ids"], "note-1"),
        (ForgetsOnLoad, ["save and load"], "Once loaded"),
        (StartsAgainAfterLoad, ["add after loading"], "lost what it held"),
        (BorrowsHalf, ["lending at checkpoints"], "Borrowed, it differs"),
        (EmptiesItsLender, ["lending at checkpoints"], "differs"),
        (Pickles, ["save and load"], "pickle: index.bin"),
        (WritesOnLoad, ["save and load"], "changed the saved folder"),
        (EmbedsOnLoad, ["save and load"], "called a model"),
        (BatchesOtherwise, ["one by one equals batched"], "other memories"),
        (UsesToday, ["repeatable prompts"], "today's date"),
        (UsesChance, ["repeatable prompts", "one by one equals batched"], "7 request(s)"),
        (RemembersNothing, ["build and retrieve"], "No query retrieved"),
        (CallsTheSdk, ["build and retrieve"], "route_openai"),
        (Crashes, ["build and retrieve"], "AttributeError"),
    ],
)
def test_each_defect_fails_its_own_check(layer_class, failed, words):
    found = problems(layer_class)
    assert list(found) == failed
    assert words in found[failed[0]]


def test_a_bad_key_is_not_the_layers_fault(server):
    server.intercept = lambda request: error_reply(401, "Incorrect API key")
    with pytest.raises(FatalError, match="API key"):
        problems(Sound)
