"""Published figures that a user cites. They are shown, and never ranked or tested."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from memory_toolkits.core.errors import InputError, did_you_mean
from memory_toolkits.core.user_files.tables import read_csv
from memory_toolkits.datasets.fields import Field, FieldError, Record, fold
from memory_toolkits.datasets.registry import BUILT_IN, find_dataset

_NEEDED = ("label", "dataset", "metric", "value", "source")
_VALUE = re.compile(r"(\d*[.,]?\d+(?:e[-+]?\d{1,2})?)\s*(%?)", re.IGNORECASE)


@dataclass(frozen=True)
class Cited:
    label: str
    dataset: str
    metric: str
    value: float  # From 0 to 1.
    source: str
    category: str | None  # None: all questions.
    backbone: str | None


def read_cited(path: Path) -> list[Cited]:
    rows = read_csv(path, lambda names: len({*map(fold, names)} & {*_NEEDED}))
    if not rows:
        raise InputError(f"{path} has no figures under the columns {', '.join(_NEEDED)}.")
    figures: dict[Cited, Cited] = {}  # By all but the value.
    in_percent: set[bool] = set()
    for number, row in enumerate(rows, 1):
        try:
            record = Record(row)
            record.refuse_misspellings([*_NEEDED, "category", "backbone"])
            figure = _figure(record, _value(record.get("value"), in_percent))
            if figures.setdefault(replace(figure, value=0), figure) != figure:
                raise FieldError(f"an earlier row has another value for {figure.label}.")
        except FieldError as error:
            raise InputError(f"{path}, row {number} below the header: {error}") from None
    return list(figures.values())


def _value(field: Field, in_percent: set[bool]) -> float:
    """`in_percent` gathers how the file's bare numbers are meant, which must be one way."""
    found = _VALUE.fullmatch(field.text())
    if not found or (value := float(found[1].replace(",", "."))) > 100:
        raise field.error(f"should be a score such as 0.669 or 66.9%, not {field.quoted()}.")
    if value and not found[2]:
        in_percent.add(value > 1)
    if len(in_percent) > 1:
        raise field.error(
            f"is {field.quoted()}, and the file has values both above and below 1. "
            "Write % after each percentage."
        )
    return round(value / 100, 12) if found[2] or value > 1 else value


def _figure(record: Record, value: float) -> Cited:
    label, dataset, metric, source = (record.get(n).text() for n in _NEEDED if n != "value")
    if built_in := next((name for name in BUILT_IN if fold(name) == fold(dataset)), None):
        metrics = find_dataset(built_in).rules.summary().metrics
        names = {fold(word): n for n, each in metrics.items() for word in (n, each.title)}
        if fold(metric) not in names:
            hint = did_you_mean(metric, metrics) or f" It has {', '.join([*metrics][:10])}."
            raise FieldError(f"{built_in} has no metric {record.get('metric').quoted()}.{hint}")
        dataset, metric = built_in, names[fold(metric)]
    category, backbone = (record.get(name).text("") or None for name in ("category", "backbone"))
    is_overall = fold(category or "") in ("overall", "all")
    return Cited(label, dataset, metric, value, source, None if is_overall else category, backbone)


def cited_for(dataset: str, cited: Iterable[Cited], categories: Iterable[str]) -> list[Cited]:
    """A dataset's figures, with each category spelt in one way: the dataset's, if it has it."""
    own = [each for each in cited if fold(each.dataset) == fold(dataset)]
    names = {fold(name): name for name in (*filter(None, (c.category for c in own)), *categories)}
    return [replace(each, category=names.get(fold(each.category or ""))) for each in own]
