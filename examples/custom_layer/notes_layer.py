"""A memory layer that keeps a model's note on each turn and retrieves the nearest notes."""

import json

import numpy as np

from memory_toolkits import LayerConfig, Memory, MemoryLayer


class NotesConfig(LayerConfig):
    note_words: int = 25

    def uses_llm(self, stage):
        return stage == "construction"


class Notes(MemoryLayer):
    config_class = NotesConfig

    def __init__(self, config, services):
        super().__init__(config, services)
        self.notes = []  # [turn id, text]

    def add_message(self, turn):
        prompt = f"In at most {self.config.note_words} words, note who said what, and when:\n"
        note = self.services.llm.ask(prompt + turn.dated, operation="note")
        self.notes.append([turn.id, note])

    def retrieve(self, query, k):
        vectors = self.services.embedder.embed([query.text] + [text for _, text in self.notes])
        scores = vectors[1:] @ vectors[0]
        best = [(*self.notes[i], float(scores[i])) for i in np.argsort(-scores, kind="stable")[:k]]
        return [Memory(text, text, score, (turn_id,)) for turn_id, text, score in best]

    def save_memory(self, folder):
        (folder / "notes.json").write_text(json.dumps(self.notes))

    def load_memory(self, folder):
        self.notes = json.loads((folder / "notes.json").read_text())
