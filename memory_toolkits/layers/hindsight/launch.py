"""Starts Hindsight's server so that the same replies build the same bank. It runs as a script.

The server leaves equal scores in the order of random ids, and facts in the order in which their
replies arrived. Both reach its prompts, so a stopped build would pay for most of its calls again.
"""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any
from zlib import crc32

_CONTENT = "md5(text), mentioned_at"  # As arbitrary as an id, but the same every time.
_TIE_BREAKS = {
    r"ORDER BY (embedding <=> \$\d+::vector|(sc\.)?score DESC)(?=\s+LIMIT)": rf"\g<0>, {_CONTENT}",
    r" DESC, id LIMIT": f" DESC, {_CONTENT} LIMIT",
    r"ORDER BY ue_target\.unit_id DESC": (
        f"ORDER BY (SELECT concat({_CONTENT}) FROM memory_units WHERE id = ue_target.unit_id)"
    ),
    # The facts that wait to be consolidated, which are all of one session.
    r"(?s)created_at(, updated_at.*consolidated_at IS NULL.*ORDER BY) created_at ASC": (
        r"now() AS created_at\1 length(chunk_id), chunk_id, mentioned_at, md5(text)"
    ),
}
_SCORES = ("similarity", "bm25_score", "activation", "temporal_score")  # Of each way to search.


@lru_cache(maxsize=1024)
def _with_tie_breaks(query: str) -> str:
    for pattern, replacement in _TIE_BREAKS.items():
        query = re.sub(pattern, replacement, query)
    return query


def _in_order(hits: list[Any], score: str) -> list[Any]:
    def rank(hit: Any) -> tuple[Any, ...]:
        content = crc32(hit.text.encode()), hit.fact_type, str(hit.mentioned_at)
        return -round(getattr(hit, score) or 0, 6), *content

    return sorted(hits, key=rank)


def _steady(fuse: Callable[..., Any]) -> Callable[..., Any]:
    return lambda found, *more: fuse([*map(_in_order, found, _SCORES)], *more)


def _without_clock(insert: Callable[..., Any]) -> Callable[..., Any]:
    """An observation of undated facts would get the present time, which prompts then show."""

    def undated(store: Any, **fields: Any) -> Any:
        if fields["mentioned_at"] == fields["created_at"]:
            fields["mentioned_at"] = None
        return insert(store, **fields)

    return undated


def _launch() -> None:
    from hindsight_api.main import main  # isort: skip (it sets limits that other imports read)
    from asyncpg import Connection
    from hindsight_api.engine.memories.postgres import PostgresMemories
    from hindsight_api.engine.search import fusion
    from hindsight_api.engine.transfer import importer

    fetch = Connection.fetch
    Connection.fetch = lambda self, query, *values, **options: fetch(
        self, _with_tie_breaks(query), *values, **options
    )
    fusion.reciprocal_rank_fusion = _steady(fusion.reciprocal_rank_fusion)
    fusion.interleave_fusion = _steady(fusion.interleave_fusion)
    PostgresMemories.insert_observation = _without_clock(PostgresMemories.insert_observation)
    imported = importer._to_extracted_fact  # An import would date them too.
    importer._to_extracted_fact = lambda fact: replace(
        imported(fact), mentioned_at=fact.mentioned_at
    )
    importer._observation_mentioned_at = lambda observation: observation.mentioned_at
    main()


if __name__ == "__main__":
    _launch()
