"""Prompts to token ids, cutting only what came from the node, and token ids to batches."""

import operator
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, groupby, takewhile
from typing import Any, TypeVar

import numpy as np
import torch
from accelerate.utils.memory import clear_device_cache, should_reduce_batch_size
from torch import Tensor

from tagpipe.features.batches import Tokens
from tagpipe.features.prompts import Piece, Prompt, fair_shares, spelled
from tagpipe.runtime.errors import TagpipeError, cause_of, log

T = TypeVar("T")
WINDOW = 4096  # prompts that are held as tokens at one time
CHARACTERS_AT_ONCE = 1 << 20  # the tokenizer needs some hundred bytes for each
MAX_TOKEN_CHARACTERS = 12  # on average over a usual text
MARGIN = 256  # characters; no tokenizer's choice at one place depends on text that is further away
OPENING_COST = 1 / 8  # of a shared token, against one that runs: each row attends to a copy of its keys and values


@dataclass(frozen=True)
class PromptTokenizer:
    """A Hugging Face tokenizer, applied to prompts of at most `max_length` tokens."""

    tokenizer: Any
    max_length: int
    vocabulary_size: float = np.inf  # rows in the model's embedding table, which may be fewer than the tokenizer's
    split_special_tokens: bool = True  # a text that spells a special token stays text
    add_special_tokens: bool = True

    @cached_property
    def filler_id(self) -> int:
        """A token that the model has an embedding for, to pad with and to stand for an empty text."""
        candidates = (getattr(self.tokenizer, f"{kind}_token_id") for kind in ("pad", "eos", "bos", "unk"))
        return next((token for token in candidates if token is not None and token < self.vocabulary_size), 0)

    def __call__(self, prompts: Sequence[Prompt]) -> list[Tokens]:
        """Return the tokens that each prompt has in running text, without those of its fields that do not fit."""
        reach = MAX_TOKEN_CHARACTERS * self.max_length
        abridged = [_abridged(prompt, reach + MARGIN) for prompt in prompts]
        tokens = self._in_parts(abridged)
        # Where the kept tokens come near the place at which text was taken out, the whole text must decide.
        unsure = [
            index
            for index, own in enumerate(tokens)
            if abridged[index] is not prompts[index] and not (own.kept and own.kept[0] <= reach)
        ]
        for index, own in zip(unsure, self._in_parts([prompts[index] for index in unsure]), strict=True):
            tokens[index] = own
        return tokens

    def _in_parts(self, prompts: Sequence[Prompt]) -> list[Tokens]:
        ends = accumulate(sum(len(piece.text) for piece in prompt) for prompt in prompts)
        parts = groupby(zip(ends, prompts, strict=True), key=lambda pair: pair[0] // CHARACTERS_AT_ONCE)
        return [tokens for _, part in parts for tokens in self._tokenize([prompt for _, prompt in part])]

    def _tokenize(self, prompts: Sequence[Prompt]) -> list[Tokens]:
        has_offsets = getattr(self.tokenizer, "is_fast", False)
        encoded = self._encode(
            [spelled(prompt) for prompt in prompts],
            add_special_tokens=self.add_special_tokens,
            return_offsets_mapping=has_offsets,
            return_special_tokens_mask=True,
        )
        tokens = []
        for index, prompt in enumerate(prompts):
            ids, added = np.array(encoded["input_ids"][index]), np.array(encoded["special_tokens_mask"][index], bool)
            if len(ids) == 0:
                tokens.append(Tokens([self.filler_id], 0, False))
                continue
            pieces: Any
            if has_offsets:
                # A token belongs to the piece in which it ends: a leading space often comes from the piece before.
                starts, ends = np.array(encoded["offset_mapping"][index]).T
                pieces = np.searchsorted(np.cumsum([len(piece.text) for piece in prompt]), ends)
                widths = ends - starts
            else:
                pieces = np.searchsorted(self._piece_ends(prompt, ids[~added].tolist()), np.cumsum(~added))
                widths, ends = np.ones(len(ids)), None
            tokens.append(self._cut(prompt, ids, np.where(added, -1, pieces), widths, ends))
        return tokens

    def _encode(self, texts: list[str], **options: bool) -> Any:
        fixed = {"return_attention_mask": False, "truncation": False, "padding": False, "verbose": False}
        return self.tokenizer(texts, split_special_tokens=self.split_special_tokens, **fixed, **options)

    def _piece_ends(self, prompt: Prompt, ids: list[int]) -> list[int]:
        """Without offsets, a piece ends where the tokens of the prompt up to it stop agreeing with the whole's."""
        openings = [spelled(prompt[:count]) for count in range(1, len(prompt))]
        encoded = self._encode(openings, add_special_tokens=False)["input_ids"] if openings else []
        shared = [common_length(opening, ids) for opening in encoded]
        return [*accumulate(shared, max), len(ids)]

    def _cut(
        self, prompt: Prompt, ids: np.ndarray, pieces: np.ndarray, widths: np.ndarray, ends: np.ndarray | None
    ) -> Tokens:
        """`pieces` has each token's piece of the prompt, or -1, `widths` its characters, and `ends` their end."""
        fields = [np.flatnonzero(pieces == index) for index, piece in enumerate(prompt) if piece.is_field]
        sizes = [len(field) for field in fields]
        fixed = len(ids) - sum(sizes)
        if self.max_length - fixed < np.count_nonzero(sizes) or fixed > self.max_length:
            raise TagpipeError(
                f"The prompt's own words take {fixed} of the {self.max_length} tokens allowed, which leaves none "
                "for the text. Allow more, or shorten them."
            )
        keep = np.ones(len(ids), bool)
        for field, share in zip(fields, fair_shares(sizes, self.max_length - fixed), strict=True):
            keep[field[share:]] = False
        start = int(keep[: fields[-1][0]].sum()) if sizes[-1] else 0
        text = np.concatenate(fields)
        unknown = widths[text][ids[text] == self.tokenizer.unk_token_id].sum() / max(widths[text].sum(), 1)
        truncated = len(ids) > self.max_length
        kept = _kept_characters(prompt, pieces, keep, ends) if truncated and ends is not None else []
        return Tokens(ids[keep].tolist(), start, truncated, float(unknown), kept)

    def pad(self, batch: Sequence[Tokens], device: torch.device, *, left: bool = False) -> tuple[Tensor, Tensor]:
        """Ids and attention mask, each [batch, longest]. The mask comes from lengths: a text may hold the filler."""
        lengths = torch.tensor([len(tokens.ids) for tokens in batch])
        mask = torch.arange(int(lengths.max())) < lengths[:, None]
        if left:
            mask = mask.flip(1)
        ids = torch.full(mask.shape, self.filler_id)
        ids[mask] = torch.tensor([token for tokens in batch for token in tokens.ids])
        if (largest := int(ids.max())) >= self.vocabulary_size:
            raise TagpipeError(
                f"The tokenizer gives the token {self.tokenizer.convert_ids_to_tokens(largest)!r}, for which the "
                "model has no embedding. Save the model with the tokenizer that it was trained with."
            )
        return ids.to(device), mask.long().to(device)


def common_length(first: Sequence[Any], second: Sequence[Any]) -> int:
    """Return the number of items with which both start."""
    return len(list(takewhile(bool, map(operator.eq, first, second))))


def _abridged(prompt: Prompt, head: int) -> Prompt:
    """Return a prompt with only the first `head` characters of its only field, and the last words if text follows."""
    fields = [piece.text for piece in prompt if piece.is_field]
    if len(fields) > 1 or len(fields[0]) <= head + MARGIN:
        return prompt
    tail = "" if prompt[-1].is_field else fields[0][-MARGIN:]
    gap = re.search(r"(?<=\S) (?=\S)", tail)  # no token reaches across the space between two words
    if tail and not gap:
        return prompt
    short = Piece(fields[0][:head] + tail[gap.start() if gap else 0 :], True)
    return tuple(short if piece.is_field else piece for piece in prompt)


def _kept_characters(prompt: Prompt, pieces: np.ndarray, keep: np.ndarray, ends: np.ndarray) -> list[int]:
    """Return, for each field, its length up to the end of its last kept token."""
    lengths, start = [], 0
    for index, piece in enumerate(prompt):
        if piece.is_field:
            lengths.append(int(ends[keep & (pieces == index)].max(initial=start)) - start)
        start += len(piece.text)
    return lengths


def vocabulary_size(model: Any) -> float:
    """The rows of a model's table of token embeddings. A model that hashes characters has no such limit."""
    try:
        return model.get_input_embeddings().num_embeddings
    except (AttributeError, NotImplementedError):
        return np.inf


def run_in_batches(
    prompts: Sequence[Prompt],
    to_tokens: Callable[[Sequence[Prompt]], list[Tokens]],
    run: Callable[[list[Tokens]], T],
    token_budget: int,
    shared: int = 0,
) -> Iterator[tuple[list[int], list[Tokens], T]]:
    """Yield positions in `prompts`, their tokens and what `run` made of them.

    A batch holds prompts of similar length, at most `token_budget` tokens with its padding. The first `shared` tokens
    of each prompt have already run. The longest come first, so that a lack of memory shows at once; the budget then
    halves.
    """
    by_size = sorted(range(len(prompts)), key=lambda index: -sum(len(piece.text) for piece in prompts[index]))
    for start in range(0, len(prompts), WINDOW):
        window = by_size[start : start + WINDOW]
        tokens = dict(zip(window, to_tokens([prompts[index] for index in window]), strict=True))
        queue = sorted(window, key=lambda index: -len(tokens[index].ids))
        while queue:
            longest = len(tokens[queue[0]].ids)
            cost = max(1, longest - int(shared * (1 - OPENING_COST)))
            batch = queue[: max(1, token_budget // cost)]
            batch_tokens = [tokens[index] for index in batch]
            try:
                output = run(batch_tokens)
            except (RuntimeError, MemoryError, IndexError) as error:
                if not isinstance(error, MemoryError) and not should_reduce_batch_size(error):
                    raise TagpipeError(
                        f"The model failed on texts of {longest} tokens ({cause_of(error)}). Its files may state "
                        "a longer limit than it has: try fewer tokens."
                    ) from error
                if len(batch) == 1:
                    raise TagpipeError(
                        f"Out of memory on a single text of {longest} tokens. Use fewer tokens, a smaller model or "
                        "a device with more memory."
                    ) from error
                token_budget = len(batch) // 2 * cost
                log.warning("Out of memory: going on with batches of %d tokens.", token_budget)
                clear_device_cache(garbage_collection=True)
                continue
            yield batch, batch_tokens, output
            del queue[: len(batch)]
