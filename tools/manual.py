"""Writes the manual's generated pages (`make reference`), and gives MkDocs its navigation."""

import inspect
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic.fields import FieldInfo

import memory_toolkits
from memory_toolkits.cli.commands import command_reference, python_reference
from memory_toolkits.layers.interface.config import Affects, LayerConfig
from memory_toolkits.layers.interface.prompt_files import PromptedConfig
from memory_toolkits.layers.registry import BUILT_IN, find_layer

DOCS = Path(__file__).parents[1] / "docs"
_NOTICE = "<!-- Generated from the code by `make reference`. Do not edit. -->"
_REPEATS = {Affects.CONSTRUCTION: "the build", Affects.SEARCH: "the search", Affects.NOTHING: ""}


def generated_pages() -> dict[Path, str]:
    pages = {
        "options.md": ("Commands and flags", command_reference()),
        "functions.md": ("Python functions", python_reference()),
        "settings.md": ("Layers' settings", _settings_reference()),
    }
    stub = {DOCS.parent / "memory_toolkits/core/keywords.pyi": "\n".join([*_keywords(), ""])}
    return stub | {
        DOCS / "reference" / name: "\n".join([f"# {title}", "", _NOTICE, "", *lines])
        for name, (title, lines) in pages.items()
    }


def _keywords() -> Iterator[str]:
    """Editors do not run the code that puts the options in a function's signature."""
    yield "# Generated from the options by `make reference`. Do not edit.\n"
    yield "from typing import Any\n\nfrom typing_extensions import TypedDict"
    for name in dir(memory_toolkits):
        public = getattr(memory_toolkits, name)
        function = vars(public).get("__init__") if isinstance(public, type) else public
        if function is None or not (options := getattr(function, "options", None)):
            continue
        title = "".join(word[0].upper() + word[1:] for word in name.split("_"))
        if "settings" in inspect.signature(function).parameters:  # It takes a layer's too.
            yield f"\nclass {title}(TypedDict, total=False, extra_items=Any):  # type: ignore"
        else:
            yield f"\nclass {title}(TypedDict, total=False):"
        code = function.__code__
        own = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        names = (n for each in options.offered() if each.flag for n in (each.keyword, each.field))
        yield from (f"    {each}: Any" for each in dict.fromkeys(names) if each not in own)


def _settings_reference() -> Iterator[str]:
    yield "Give a setting in a config file, or as `--set KEY=VALUE`. A change repeats the stage in"
    yield "the last column, and another model repeats the stages that use it.\n\n## Every layer\n"
    common = LayerConfig.model_fields
    yield from _table({name: field for name, field in common.items() if field.description})
    for layer in BUILT_IN:
        config = find_layer(layer)[1].config_class
        if own := {name: f for name, f in config.model_fields.items() if name not in common}:
            yield f"## {layer}\n"
            yield from _table(own)
        if issubclass(config, PromptedConfig):
            files = ", ".join(f"`{name}.txt`" for name in config.prompt_names)
            yield f"In `{config.prompts_subfolder}/` under `prompts_dir`, these replace prompts:"
            yield f"{files}. Each must ask for the same reply as the built-in one.\n"


def _table(fields: dict[str, FieldInfo]) -> Iterator[str]:
    yield "| Setting | Default | Meaning | Repeats |\n|---|---|---|---|"
    for name, field in fields.items():
        if not field.description:
            raise ValueError(f"The setting '{name}' has no help. Declare it with `setting`.")
        default = "required" if field.is_required() else f"`{json.dumps(field.default)}`"
        marks = (mark for mark in field.metadata if isinstance(mark, Affects))
        repeats = _REPEATS[next(marks, Affects.CONSTRUCTION)]
        yield f"| `{name}` | {default} | {field.description} | {repeats} |"
    yield ""


def on_config(config: Any) -> None:
    """MkDocs's hook. The navigation follows the index, so a page is listed in one place."""
    index = (DOCS / "README.md").read_text(encoding="utf-8")
    start, *sections = re.split(r"^## ", index, flags=re.MULTILINE)

    def pages(text: str) -> list[str]:
        return re.findall(r"\]\(([\w/-]+\.md)\)", text)

    parts = [{section.partition("\n")[0]: pages(section)} for section in sections]
    config.nav = [{"Home": "README.md"}, *pages(start), *parts]


if __name__ == "__main__":
    for path, text in generated_pages().items():
        path.write_text(text, encoding="utf-8")
