"""AtomMem's settings. The defaults are the paper's, unless their help says otherwise."""

from typing import Annotated, Any, Literal

from pydantic import Field

from memory_toolkits.layers.atommem.writing.extraction import ExtractionConfig
from memory_toolkits.layers.interface.config import Affects, setting

Share = Annotated[float, Field(ge=0, le=1)]
Count = Annotated[int, Field(ge=0)]
SearchShare = Annotated[float, Field(ge=0, le=1), Affects.SEARCH]
SearchPositiveShare = Annotated[float, Field(gt=0, le=1), Affects.SEARCH]
SearchNumber = Annotated[float, Field(ge=0), Affects.SEARCH]
SearchCount = Annotated[int, Field(ge=0), Affects.SEARCH]


class AtomMemConfig(ExtractionConfig):
    variant: Annotated[Literal["full", "no_graph", "no_profile", "flat"], Affects.SEARCH] = setting(
        "full",
        "The paper's ablations. `no_graph` skips the walk and shares the memory of `full`. "
        "`no_profile` builds no profiles. `flat` only extracts facts and ranks them by cosine. "
        "The last two build their own memory.",
    )
    max_tokens: int = setting(2000, "The longest reply.", ge=1)

    # The hybrid score
    cosine_weight: Share = setting(0.7, "The weight of two records' cosine in their hybrid score.")
    keyword_weight: Share = setting(
        0.3, "The weight of their keywords' Jaccard index in the hybrid score."
    )
    max_keywords: int = setting(5, "For each fact, event, profile and question.", ge=1)

    # Facts and events
    duplicate_threshold: Share = setting(
        0.95, "The cosine above which two facts' words are compared."
    )
    conflict_threshold: Share = setting(
        0.6, "The hybrid score above which a fact is checked for conflict."
    )
    conflict_candidates: Count = setting(5, "How many facts are checked for conflict.")
    attribution_candidates: Count = setting(10, "The nearest facts whose events are offered.")
    max_event_matches: int = setting(
        5, "The most events that a new fact joins or starts. Not from the paper.", ge=1
    )

    # Profiles
    profile_batch_size: int = setting(10, "Pending facts that start a batch of profiles.", ge=1)
    profile_candidates: Count = setting(8, "Profiles shown in a merge.")
    profile_merge_threshold: Share = setting(
        0.55, "The hybrid score below which an attribute is new without a call."
    )
    profile_fallback_threshold: Share = setting(
        0.88, "The hybrid score from which a failed merge updates the nearest profile."
    )
    profile_versions_shown: Count = setting(3, "Past versions of each profile in a merge.")

    # Recall
    direct_facts: SearchCount = setting(5, "The best facts that a search starts from.")
    recalled_events: SearchCount = setting(5, "The best events whose members are considered.")
    compensation_facts: SearchCount = setting(5, "The best further members of those events.")
    compensation_event_weight: SearchShare = setting(
        0.7, "The weight of its event's hybrid score in a member's."
    )
    compensation_fact_weight: SearchShare = setting(
        0.3, "The weight of a member's own hybrid score."
    )
    recalled_profiles: SearchCount = setting(5, "The most profiles shown.")

    # Edges
    query_keyword_boost: SearchNumber = setting(
        2.5, "A factor on the inverse document frequency of a question's keyword."
    )
    query_keyword_floor: SearchShare = setting(
        0.45, "The lowest factor to which such a keyword is damped."
    )
    query_keyword_threshold: SearchPositiveShare = setting(
        0.05, "The share of the facts above which it is damped."
    )
    query_keyword_exponent: SearchNumber = setting(
        0.7, "It is damped by (threshold / share) to this power."
    )
    other_keyword_threshold: SearchPositiveShare = setting(
        0.10, "The threshold for other keywords, which have no floor."
    )
    other_keyword_exponent: SearchNumber = setting(1.0, "The exponent for other keywords.")
    event_size_exponent: SearchNumber = setting(
        1.25, "An event links its members by 1 / (size - 1) to this power."
    )
    max_event_size: SearchCount = setting(60, "A larger event links nothing.")
    turn_window: SearchCount = setting(2, "Turns this near link their facts.")
    turn_decay: Annotated[float, Field(gt=0), Affects.SEARCH] = setting(
        2.0, "Such a link weighs exp(-distance / decay)."
    )
    keyword_channel_weight: SearchShare = setting(0.45, "The share of keyword edges in the walk.")
    event_channel_weight: SearchShare = setting(0.40, "The share of event edges.")
    turn_channel_weight: SearchShare = setting(0.15, "The share of turn edges.")

    # The local graph
    hops: SearchCount = setting(2, "How far the local graph grows.")
    event_hops: SearchCount = setting(2, "How far event edges count.")
    turn_hops: SearchCount = setting(1, "How far turn edges count.")
    max_nodes: SearchCount = setting(180, "The local graph's size.")
    max_neighbours: SearchCount = setting(30, "The neighbours taken from each node.")
    keyword_out_edges: SearchCount = setting(30, "Keyword edges kept for each node.")
    event_out_edges: SearchCount = setting(10, "Event edges kept for each node.")
    turn_out_edges: SearchCount = setting(6, "Turn edges kept for each node.")

    # The walk
    starting_facts: Annotated[int, Field(ge=1), Affects.SEARCH] = setting(
        10, "The most facts that the walk restarts from, and that `no_graph` returns."
    )
    rank_bonus: SearchNumber = setting(
        0.05, "A starting fact's score gains this, divided by its rank."
    )
    restart_power: SearchNumber = setting(
        5.0, "Its share is proportional to that score to this power."
    )
    restart_probability: SearchPositiveShare = setting(
        0.34, "The chance of a restart at each step."
    )
    walk_iterations: SearchCount = setting(20, "The most steps of the walk.")
    walk_tolerance: SearchNumber = setting(1e-6, "The change below which the walk stops.")

    @property
    def is_flat(self) -> bool:
        return self.variant == "flat"

    @property
    def has_profiles(self) -> bool:
        return self.variant in ("full", "no_graph")

    def uses_llm(self, stage: Literal["construction", "search"]) -> bool:
        return not self.is_flat or super().uses_llm(stage)

    def settings_for(self, affects: Affects) -> dict[str, Any]:
        settings = super().settings_for(affects)
        if affects is Affects.CONSTRUCTION:
            # `no_graph` differs from `full` only in how it searches, so they share one memory.
            settings["variant"] = "full" if self.variant == "no_graph" else self.variant
        return settings
