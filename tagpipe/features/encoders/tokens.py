"""Prompts to token ids, cutting only what came from the node, and token ids to batches."""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from accelerate.utils.memory import clear_device_cache, should_reduce_batch_size
from torch import Tensor

from tagpipe.features.prompts import Prompt, spelled
from tagpipe.runtime.errors import TagpipeError, log

T = TypeVar("T")
WINDOW = 4096  # prompts that are held as tokens at one time


class Tokens(NamedTuple):
    ids: list[int]
    last_field: int  # the position at which the prompt's last field starts
    truncated: bool


def tokenize(tokenizer: Any, prompts: Sequence[Prompt], max_length: int, **options: Any) -> list[Tokens]:
    """Each prompt is tokenised whole, as the model would meet it in running text, and is cut afterwards."""
    if not tokenizer.is_fast:
        raise TagpipeError(
            f"{type(tokenizer).__name__} cannot map tokens back to the text. Convert it to a tokenizer.json, or "
            "serve the model and use --endpoint."
        )
    encoded = tokenizer(
        [spelled(prompt) for prompt in prompts],
        return_offsets_mapping=True,
        return_special_tokens_mask=True,
        return_attention_mask=False,
        truncation=False,
        padding=False,
        verbose=False,
        **options,
    )
    rows = zip(prompts, encoded["input_ids"], encoded["offset_mapping"], encoded["special_tokens_mask"], strict=True)
    return [
        _cut(prompt, ids, offsets, added, max_length) if ids else Tokens([filler_id(tokenizer)], 0, False)
        for prompt, ids, offsets, added in rows
    ]


def filler_id(tokenizer: Any) -> int:
    """A token that the model already has, for padding and to stand for an empty text."""
    candidates = (tokenizer.pad_token_id, tokenizer.eos_token_id, tokenizer.bos_token_id, tokenizer.unk_token_id)
    return next((token for token in candidates if token is not None), 0)


def pad_batch(
    tokenizer: Any, batch: Sequence[Tokens], device: torch.device, *, left: bool = False
) -> tuple[Tensor, Tensor]:
    """Ids and attention mask, each [batch, longest]. The mask comes from lengths, as a text may hold the filler."""
    lengths = torch.tensor([len(tokens.ids) for tokens in batch])
    mask = torch.arange(int(lengths.max())) < lengths[:, None]
    if left:
        mask = mask.flip(1)
    ids = torch.full(mask.shape, filler_id(tokenizer))
    ids[mask] = torch.tensor([token for tokens in batch for token in tokens.ids])
    return ids.to(device), mask.long().to(device)


def _cut(prompt: Prompt, ids: list[int], offsets: list[tuple[int, int]], added: list[int], max_length: int) -> Tokens:
    # A token belongs to the piece in which it ends: a leading space often comes from the piece before.
    piece_ends = list(accumulate(len(piece.text) for piece in prompt))
    owner = np.where(added, -1, np.searchsorted(piece_ends, [end for _, end in offsets]))
    fields = [np.flatnonzero(owner == index) for index, piece in enumerate(prompt) if piece.is_field]
    sizes = [len(field) for field in fields]
    fixed = len(ids) - sum(sizes)
    if max_length - fixed < np.count_nonzero(sizes) or fixed > max_length:
        raise TagpipeError(f"The prompt itself takes {fixed} of {max_length} tokens. Raise --max-length.")
    keep = np.ones(len(ids), bool)
    for field, share in zip(fields, _fair_shares(sizes, max_length - fixed), strict=True):
        keep[field[share:]] = False
    start = int(keep[: fields[-1][0]].sum()) if sizes[-1] else 0
    return Tokens(np.array(ids)[keep].tolist(), start, len(ids) > max_length)


def _fair_shares(sizes: list[int], room: int) -> list[int]:
    """Short fields stay whole, and long ones share what is left equally."""
    shares = [0] * len(sizes)
    for done, index in enumerate(sorted(range(len(sizes)), key=sizes.__getitem__)):
        shares[index] = min(sizes[index], room // (len(sizes) - done))
        room -= shares[index]
    return shares


def run_in_batches(
    prompts: Sequence[Prompt],
    to_tokens: Callable[[Sequence[Prompt]], list[Tokens]],
    run: Callable[[list[Tokens]], T],
    token_budget: int,
) -> Iterator[tuple[list[int], list[Tokens], T]]:
    """Yield positions in `prompts`, their tokens and what `run` made of them.

    A batch holds prompts of like length, at most `token_budget` tokens with its padding. The longest come first,
    so that a lack of memory shows at once; the budget then halves.
    """
    by_size = sorted(range(len(prompts)), key=lambda index: -sum(len(piece.text) for piece in prompts[index]))
    for start in range(0, len(prompts), WINDOW):
        window = by_size[start : start + WINDOW]
        tokens = dict(zip(window, to_tokens([prompts[index] for index in window]), strict=True))
        queue = sorted(window, key=lambda index: -len(tokens[index].ids))
        while queue:
            longest = len(tokens[queue[0]].ids)
            batch = queue[: max(1, token_budget // longest)]
            batch_tokens = [tokens[index] for index in batch]
            try:
                output = run(batch_tokens)
            except (RuntimeError, MemoryError) as error:
                if not isinstance(error, MemoryError) and not should_reduce_batch_size(error):
                    raise
                if len(batch) == 1:
                    raise TagpipeError(
                        f"Out of memory on a single text of {longest} tokens. Lower --max-length or --layer, or "
                        "try --dtype bfloat16 or --device-map auto."
                    ) from error
                token_budget = len(batch) // 2 * longest
                log.warning("Out of memory: going on with batches of %d tokens.", token_budget)
                clear_device_cache(garbage_collection=True)
                continue
            yield batch, batch_tokens, output
            del queue[: len(batch)]
