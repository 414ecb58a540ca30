"""An instruction model writes a text about each node, greedily, so that the same prompt gives the same answer."""

from collections.abc import Iterator, Sequence

import torch

from tagpipe.features.batches import Batch, Tokens
from tagpipe.features.encoders.declarations import PENALTIES
from tagpipe.features.encoders.loading import load_network, load_tokenizer
from tagpipe.features.encoders.repository import Repository
from tagpipe.features.encoders.tokens import PromptTokenizer, run_in_batches, vocabulary_size
from tagpipe.features.prompts import Prompt
from tagpipe.features.recipe import Recipe

# Writing one token at a time is bound by reading the weights, so batches are larger than for encoding.
TOKEN_BUDGET = {"cpu": 4096, "mps": 8192, "cuda": 32768}
_PLACEHOLDER = "<<instruction>>"


class Generator:
    def __init__(self, checkpoint: Repository, recipe: Recipe, device: torch.device, device_map: str | None) -> None:
        assert recipe.dtype and recipe.max_length
        self._recipe, self._device = recipe, device
        if device_map is None and device.type == "cuda":
            device_map = str(device)  # so that the weights do not pass through the host's memory
        self._model = load_network(checkpoint, getattr(torch, recipe.dtype), device_map, generates=True)
        if device_map is None:
            self._model.to(device)
        for setting, neutral in PENALTIES.items():
            setattr(self._model.generation_config, setting, neutral)
        self._parameters = self._model.num_parameters()
        self._tokenizer = load_tokenizer(checkpoint)
        self._prompt_tokenizer = PromptTokenizer(
            self._tokenizer,
            recipe.max_length,
            vocabulary_size(self._model),
            add_special_tokens=not self._tokenizer.chat_template,
        )
        self._before: list[int] = []
        self._after: list[int] = []
        if self._tokenizer.chat_template:
            # The frame is tokenised apart from the instruction, so a node's text cannot open a turn of its own.
            message = [{"role": "user", "content": _PLACEHOLDER}]
            frame = self._tokenizer.apply_chat_template(
                message, tokenize=False, add_generation_prompt=True, enable_thinking=False
            )
            halves = self._tokenizer(frame.split(_PLACEHOLDER), add_special_tokens=False)
            self._before, self._after = halves["input_ids"]

    def __call__(self, prompts: Sequence[Prompt]) -> Iterator[Batch]:
        budget = TOKEN_BUDGET[self._device.type]
        for positions, tokens, answers in run_in_batches(prompts, self._tokenize, self._answer, budget):
            yield Batch(positions, [answers], tokens, self._parameters)

    def _tokenize(self, prompts: Sequence[Prompt]) -> list[Tokens]:
        instructions = self._prompt_tokenizer(prompts)
        return [each._replace(ids=self._before + each.ids + self._after) for each in instructions]

    @torch.inference_mode()
    def _answer(self, batch: list[Tokens]) -> list[str]:
        continues = not self._model.config.is_encoder_decoder  # a decoder writes on from the right edge
        ids, mask = self._prompt_tokenizer.pad(batch, self._device, left=continues)
        written = self._model.generate(
            input_ids=ids,
            attention_mask=mask,
            max_new_tokens=self._recipe.max_new_tokens,
            do_sample=False,
            num_beams=1,
            pad_token_id=self._prompt_tokenizer.filler_id,
        )
        answers = self._tokenizer.batch_decode(written[:, ids.shape[1] if continues else 0 :], skip_special_tokens=True)
        return [answer.strip() for answer in answers]
