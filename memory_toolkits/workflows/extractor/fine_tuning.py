"""Fine-tunes an encoder-decoder or a causal model on transformers' Trainer."""

import logging
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from memory_toolkits.core.errors import InputError
from memory_toolkits.inference_utils.backend import CHAT
from memory_toolkits.inference_utils.providers.in_process.chat_bodies import read_request
from memory_toolkits.inference_utils.providers.in_process.devices import chat_dtype, streamline_t5
from memory_toolkits.inference_utils.providers.in_process.loading import (
    import_quietly,
    load_pretrained,
)
from memory_toolkits.planning.commands import Recipe

logger = logging.getLogger(__name__)

Pairs = Sequence[tuple[str, str]]  # Prompt and reply.

_IGNORED = -100
_CAUSAL_LORA_RANK = 16
_LOOP_TOKENS = 32  # Two facts may rightly share a long phrase, which a short answer would not.


class FineTuning:
    def __init__(self, recipe: Recipe, seed: int) -> None:
        self._recipe, self._seed = recipe, seed
        self._transformers = transformers = import_quietly("transformers", "train")
        torch, peft = import_quietly("torch", "train"), import_quietly("peft", "train")
        transformers.set_seed(seed)
        self._on_cpu = recipe.device == "cpu" or not torch.accelerator.is_available()
        self._bf16 = (
            chat_dtype("cpu") == torch.bfloat16
            if self._on_cpu
            else torch.cuda.is_available() and torch.cuda.is_bf16_supported()
        )
        repo = recipe.base_model.removeprefix("local:")

        def load(offline: bool) -> tuple[Any, Any, int]:
            options = {"local_files_only": offline, "trust_remote_code": False}
            has_encoder = transformers.AutoConfig.from_pretrained(
                repo, **options
            ).is_encoder_decoder
            usual_rank = 0 if has_encoder else _CAUSAL_LORA_RANK
            rank = usual_rank if recipe.lora_rank is None else recipe.lora_rank
            # Weights that are trained stay in float32: bfloat16 would round small updates away.
            dtype = torch.bfloat16 if rank and self._bf16 else torch.float32
            kind = "AutoModelForSeq2SeqLM" if has_encoder else "AutoModelForCausalLM"
            model = getattr(transformers, kind).from_pretrained(repo, dtype=dtype, **options)
            return model, transformers.AutoTokenizer.from_pretrained(repo, **options), rank

        self._model, self._tokenizer, self._rank = load_pretrained(repo, load)
        transformers.logging.disable_progress_bar()  # Each checkpoint would draw one.
        if self._on_cpu:
            streamline_t5(self._model)
        for module in self._model.modules():
            if isinstance(module, torch.nn.Dropout):  # A tenth of a CPU's time, for a few passes.
                module.p = 0.0
        self._has_encoder = self._model.config.is_encoder_decoder
        self._tokenizer.pad_token = self._tokenizer.pad_token or self._tokenizer.eos_token
        self._model.get_input_embeddings().requires_grad_(False)
        self._model.get_output_embeddings().requires_grad_(False)
        if self._rank:
            lora = peft.LoraConfig(
                task_type="SEQ_2_SEQ_LM" if self._has_encoder else "CAUSAL_LM",
                r=self._rank,
                lora_alpha=2 * self._rank,
                target_modules="all-linear",
            )
            self._model = peft.get_peft_model(self._model, lora)

    def train(self, training: Pairs, held_out: Pairs, checkpoints: Path) -> dict[str, Any]:
        """Goes on from the last whole checkpoint. Returns what the card should say of it."""
        transformers, recipe = self._transformers, self._recipe
        examples, unseen = self._encode(training), self._encode(held_out)
        trainer = transformers.Trainer(
            model=self._model,
            args=transformers.TrainingArguments(
                output_dir=str(checkpoints),
                num_train_epochs=recipe.epochs,
                max_steps=recipe.max_steps or -1,
                learning_rate=recipe.learning_rate,
                warmup_steps=0.05,
                per_device_train_batch_size=recipe.batch_size,
                train_sampling_strategy="group_by_length",
                activation_checkpointing=not self._on_cpu,
                logging_steps=min(10, recipe.save_steps),
                eval_strategy="steps",
                eval_steps=recipe.save_steps,
                prediction_loss_only=True,
                save_steps=recipe.save_steps,
                save_total_limit=2,
                seed=self._seed,
                bf16=self._bf16,
                use_cpu=self._on_cpu,
                dataloader_pin_memory=not self._on_cpu,
                report_to="none",
                disable_tqdm=True,
            ),
            train_dataset=examples,
            eval_dataset=unseen,
            data_collator=transformers.DataCollatorForSeq2Seq(self._tokenizer),
            callbacks=[self._progress()],
        )
        trainer.remove_callback(transformers.PrinterCallback)
        # The state is written last, so a checkpoint without it was cut short.
        whole = [path.parent for path in checkpoints.glob("checkpoint-*/trainer_state.json")]
        latest = max(whole, key=lambda path: int(path.name.rpartition("-")[2]), default=None)
        logger.info("Training on %d examples on %s.", len(examples), trainer.args.device)
        if latest:
            logger.info("Resuming from %s.", latest.name)
        trainer.train(resume_from_checkpoint=latest and str(latest))
        return {
            "examples": len(examples),
            "lora_rank": self._rank,
            "steps": trainer.state.global_step,
            "held_out_examples": len(unseen),
            "held_out_loss": trainer.evaluate()["eval_loss"],
        }

    def save(self, folder: Path) -> None:
        """An ordinary model folder, with any LoRA weights merged in."""
        model = self._model.merge_and_unload() if self._rank else self._model
        model.generation_config.loop_tokens = _LOOP_TOKENS
        model.generation_config._from_model_config = False  # Else loading drops that entry.
        model.config.use_cache = True
        model.save_pretrained(folder)
        self._tokenizer.save_pretrained(folder)

    def _encode(self, pairs: Pairs) -> list[dict[str, list[int]]]:
        """Each prompt exactly as `local:` will send it. Only the reply counts in the loss."""
        encoded = []
        for prompt, reply in pairs:
            request = read_request(CHAT, {"messages": [{"role": "user", "content": prompt}]})
            ids = request.prompt_ids(self._tokenizer, plain=self._has_encoder)
            labels = self._tokenizer.encode(reply, add_special_tokens=False)
            labels.append(self._tokenizer.eos_token_id)
            if len(ids) + len(labels) <= self._recipe.max_tokens:
                if not self._has_encoder:
                    ids, labels = ids + labels, [_IGNORED] * len(ids) + labels
                encoded.append({"input_ids": ids, "labels": labels})
        if not encoded:
            raise InputError("The examples are longer than --max-tokens. Raise it.")
        if too_long := len(pairs) - len(encoded):
            logger.warning("%d examples are longer than --max-tokens, and are left out.", too_long)
        return encoded

    def _progress(self) -> Any:
        started = time.monotonic()

        def on_log(_args: Any, state: Any, _control: Any, logs: dict[str, Any], **_: Any) -> None:
            for key, name in (("loss", "loss"), ("eval_loss", "held-out loss")):
                if key in logs:
                    place = f"Step {state.global_step:,} of {state.max_steps:,}"
                    minutes = (time.monotonic() - started) / 60
                    logger.info("%s, %.1f min: %s %.3f", place, minutes, name, float(logs[key]))

        callback = self._transformers.TrainerCallback()
        callback.on_log = on_log
        return callback
