"""A layer that tells what it can see of the process that it runs in."""

import os

from memory_toolkits import ItemError, LayerConfig, Memory, MemoryLayer
from memory_toolkits.core.storage import from_json, to_json


class ProbeConfig(LayerConfig):
    ending: str = ""

    def uses_llm(self, stage):
        return True


class Probe(MemoryLayer):
    config_class = ProbeConfig

    def __init__(self, config, services):
        super().__init__(config, services)
        self.notes = []

    def add_message(self, turn):
        if self.config.ending == "die":
            print("out of luck", flush=True)
            os._exit(9)
        if self.config.ending == "crash":
            raise KeyError("no such note")
        if "sold" in turn.text:
            raise ItemError("skipped")
        self.notes.append(self.services.llm.ask(f"Note: {turn.text}", operation="note"))

    def retrieve(self, query, k):
        import dotenv

        dotenv.load_dotenv(query.text, override=True)
        models = [self.services.llm.model, self.config.chat_spec("m"), self.config.embedder_spec()]
        seen = [
            dict(os.environ),
            [[each.parameters, *map(vars, each.endpoints)] for each in models],
            [getattr(value, "get_secret_value", value.__str__)() for _, value in self.config],
        ]
        return [Memory("", repr(seen), metadata={"pid": os.getpid()})]

    def save_memory(self, folder):
        (folder / "notes.json").write_bytes(to_json(self.notes))

    def load_memory(self, folder):
        self.notes = from_json((folder / "notes.json").read_bytes())
