"""Lets `--prompts-dir` replace a layer's prompts, with the files in a subfolder of its own."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, ClassVar, Self

from pydantic import PrivateAttr, model_validator

from memory_toolkits.core.errors import InputError, did_you_mean
from memory_toolkits.core.user_files import read_text
from memory_toolkits.layers.interface.config import Affects, LayerConfig, setting


class PromptedConfig(LayerConfig):
    """The layer's `identity` must cover the texts, since the folder's path is in no id."""

    prompts_subfolder: ClassVar[str]
    prompt_names: ClassVar[tuple[str, ...]]

    prompts_dir: Annotated[Path | None, Affects.NOTHING] = setting(
        None, "A folder of texts that replace the layer's prompts. An edit rebuilds the memory."
    )
    _replaced: dict[str, str] = PrivateAttr(default_factory=dict)

    @property
    def replaced_prompts(self) -> Mapping[str, str]:
        """The user's texts, by name."""
        return self._replaced

    @model_validator(mode="after")
    def _read_prompts(self) -> Self:
        if self.prompts_dir and not self.prompts_dir.is_dir():
            raise InputError(f"The prompts folder {self.prompts_dir} does not exist.")
        for path in self.prompts_dir.glob("*/[!.]*") if self.prompts_dir else ():
            if (path.parent.name.lower(), path.suffix.lower()) == (self.prompts_subfolder, ".txt"):
                if (name := path.stem.lower()) not in self.prompt_names:
                    hint = did_you_mean(name, self.prompt_names)
                    raise InputError(
                        f"{path} is not named after a prompt.{hint} "
                        f"They are {', '.join(self.prompt_names)}."
                    )
                self._replaced[name] = read_text(path).replace("\r\n", "\n")
        return self
