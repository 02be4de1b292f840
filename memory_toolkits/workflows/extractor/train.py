"""`memtk train-extractor`: gathers the examples, and keeps the folder resumable."""

import logging
import random
import shutil
from pathlib import Path

from memory_toolkits.core.errors import InputError
from memory_toolkits.core.storage import digest, write_atomically
from memory_toolkits.layers.atommem.writing.extraction import ExtractionConfig
from memory_toolkits.layers.atommem.writing.trained import CARD_FILE, Card, read_card, record_seen
from memory_toolkits.planning.commands import Recipe, TrainExtractor
from memory_toolkits.planning.planner import plan_selection
from memory_toolkits.workflows.extractor import examples as sources
from memory_toolkits.workflows.extractor.examples import Example
from memory_toolkits.workspace.documents import locked

logger = logging.getLogger(__name__)

_CHECKPOINTS = "checkpoints"
_FEWEST_EXAMPLES, _MOST_HELD_OUT = 10, 200


def train(recipe: TrainExtractor) -> Card:
    folder = recipe.output_dir
    if folder.is_file() or (any(folder.glob("*")) and not (folder / _CHECKPOINTS).is_dir()):
        raise InputError(f"{folder} holds something else. Choose a new --output-dir.")
    own_prompt = ExtractionConfig(prompts_dir=recipe.prompts_dir).replaced_prompts.get("extract")
    card = Card(prompt=own_prompt or sources.short_prompt())
    examples = _examples(recipe, card, has_own_prompt=own_prompt is not None)
    random.Random(recipe.seed).shuffle(examples)
    pairs = [(each.prompt, card.write_facts(each.facts)) for each in examples]
    counted = Recipe.model_fields.keys() - {"output_dir", "save_steps", "device"}
    settings = recipe.model_dump(mode="json", include=counted)
    card.training |= settings | {"seed": recipe.seed, "id": digest(settings, pairs)}
    with locked(folder / _CHECKPOINTS):
        if (earlier := read_card(folder)) and earlier.training.get("id") == card.training["id"]:
            logger.info("%s is already trained on these examples with these settings.", folder)
            return earlier
        from memory_toolkits.workflows.extractor.fine_tuning import FineTuning

        held_out = min(max(len(pairs) // 20, 1), _MOST_HELD_OUT)
        checkpoints = folder / _CHECKPOINTS / card.training["id"]
        tuning = FineTuning(recipe, recipe.seed)
        card.training |= tuning.train(pairs[held_out:], pairs[:held_out], checkpoints)
        # A kill must never leave an older training's card beside these weights.
        for outdated in (folder / CARD_FILE, *folder.glob("*.safetensors*")):
            outdated.unlink(missing_ok=True)
        tuning.save(folder)
        record_seen(folder, (each.prompt for each in examples), inherited=Path(recipe.base_model))
        write_atomically(folder / CARD_FILE, card.model_dump_json(indent=2))
        shutil.rmtree(checkpoints, ignore_errors=True)
    return card


def _examples(recipe: TrainExtractor, card: Card, *, has_own_prompt: bool) -> list[Example]:
    if sum(map(bool, (recipe.facts_dir, recipe.from_run, recipe.pairs))) != 1:
        raise InputError("Give one source of examples: --facts-dir, --from-run or --pairs.")
    if recipe.facts_dir:
        selection = plan_selection(recipe)
        histories = [selection.dataset.outlines[index].id for index in selection.indices]
        card.training |= {"dataset": selection.dataset.name, "histories": histories}
        found = sources.from_facts(selection, recipe.facts_dir, card.prompt)
    elif recipe.from_run:
        found = sources.from_run(recipe.from_run, shorten=not has_own_prompt)
    elif recipe.pairs:
        found = sources.from_pairs(recipe.pairs)
        if not has_own_prompt:
            logger.warning(
                "The extractor will be asked in the built-in wording, which may not be that of "
                "these pairs. Put theirs in atommem/extract.txt under a --prompts-dir."
            )
    examples = list({each.prompt: each for each in found}.values())
    if len(examples) < _FEWEST_EXAMPLES:
        hint = " A run gives those of AtomMem's extractions that used this prompt."
        raise InputError(
            f"There are {len(examples)} examples, and training needs {_FEWEST_EXAMPLES}."
            + hint * bool(recipe.from_run)
        )
    return examples
