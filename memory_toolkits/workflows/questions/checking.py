"""A question is worth asking if its evidence gives the answer, and nothing else does."""

from collections.abc import Sequence
from dataclasses import dataclass

from memory_toolkits.core.types import Gold, Query, Question, Turn
from memory_toolkits.inference_utils.calls.chat import ChatModel
from memory_toolkits.scoring.judge import Judge
from memory_toolkits.scoring.prompts import Prompts
from memory_toolkits.workflows.questions.drafting import Draft, Passage, listing

# A run's prompt offers "Not mentioned", which would let a question that can be guessed pass.
_PROMPT = """\
These are messages from a conversation.

{messages}

Answer the question in a short phrase. Where the messages disagree, the latest one holds. If they \
do not give the answer, make your best guess.

Question: {question}
Short answer:"""
_NEED_TWO_MESSAGES = ("multi-hop", "update")


def answer_prompt(turns: Sequence[Turn], question: str) -> str:
    return _PROMPT.format(messages=listing(turns) or "(none)", question=question)


@dataclass(frozen=True)
class Checker:
    reader: ChatModel
    judge: ChatModel
    prompts: Prompts

    def objection(self, question_id: str, draft: Draft, passage: Passage) -> str | None:
        """Why the question is dropped, or None if it is kept."""
        cited = set(map(str, draft.evidence))
        evidence = [turn for turn in passage.turns if turn.id in cited]
        if not (draft.question.strip() and draft.answer.strip()):
            return "blank"
        if len(evidence) < max(len(cited), 2 if draft.category in _NEED_TWO_MESSAGES else 1):
            return "cites too few messages, or unknown ones"
        question = Question(question_id, Query(draft.question), Gold(draft.answer, draft.category))
        if not self._is_answered(question, evidence):
            return "not answered from its evidence"
        if self._is_answered(question, [turn for turn in passage.turns if turn.id not in cited]):
            return "answered without its evidence"
        if not all(self._is_answered(question, [*evidence, *later]) for later in passage.later):
            return "a later message changes the answer"
        return None

    def _is_answered(self, question: Question, turns: Sequence[Turn]) -> bool:
        prompt = answer_prompt(turns, question.query.text)
        answer = self.reader.ask(prompt, operation="answer", key=question.id)
        return bool(Judge(self.judge.ask, self.prompts, question, answer).verdict())
