"""The encoder that runs a Hugging Face checkpoint."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tagpipe.features.batches import Batch
from tagpipe.features.encoders.hidden_states import LayerReader
from tagpipe.features.encoders.loading import load_model, load_repository, load_tokenizer
from tagpipe.features.encoders.repository import Repository
from tagpipe.features.encoders.tokens import Tokens, pad_batch, run_in_batches, tokenize
from tagpipe.features.prompts import Piece, Prompt, spelled
from tagpipe.features.recipe import REPOSITORY, ModelCard, Recipe
from tagpipe.runtime.errors import TagpipeError, log

# On a CPU small batches win, since their activations stay in the processor's cache.
TOKEN_BUDGET = {"cpu": 1024, "mps": 8192, "cuda": 32768}
_SAMPLE: Prompt = (Piece(" A Short Text, to see how this model reads. ", True),)


class TransformerEncoder:
    """Runs several recipes, which differ only in layer and pooling, in one pass."""

    def __init__(
        self,
        checkpoint: Repository,
        card: ModelCard,
        recipes: Sequence[Recipe],
        device: torch.device,
        device_map: str | None = None,
    ) -> None:
        first = recipes[0]
        assert first.dtype and first.max_length
        self.recipes, self.card, self._max_length = recipes, card, first.max_length
        self._device = device
        self._prefix = card.prefix if first.template.startswith(card.prefix_template) else ""
        self.repository: Any = None
        self.stepwise = True  # whether we tokenise, batch and pool; if not, sentence-transformers does
        if any(recipe.pooling == REPOSITORY for recipe in recipes):
            self.repository = load_repository(checkpoint, first.dtype, device, device_map)
            self.stepwise = card.layers > 0
        elif card.layers == 0:
            raise TagpipeError(f"{checkpoint.name} has no transformer layers. Leave out --pooling and --prompt.")
        if not self.stepwise:
            return
        if self.repository is None:
            self.model = load_model(checkpoint, first.dtype, device, device_map)
            self.tokenizer = load_tokenizer(checkpoint)
        else:
            self.repository.max_seq_length = first.max_length
            self.model, self.tokenizer = self.repository[0].auto_model, self.repository.tokenizer
        self.reader = LayerReader(self.model, card.layers)
        if self.repository is not None and not self._matches_repository():
            log.info("%s prepares its texts in its own way, so sentence-transformers runs it.", checkpoint.name)
            self.stepwise = False

    def __call__(self, prompts: Sequence[Prompt]) -> Iterator[Batch]:
        if not self.stepwise:
            yield from self._through_library(prompts)
            return
        budget = TOKEN_BUDGET[self._device.type]
        for positions, tokens, vectors in run_in_batches(prompts, self.tokenize, self.pool, budget):
            yield Batch(positions, vectors, [each.truncated for each in tokens])

    def tokenize(self, prompts: Sequence[Prompt]) -> list[Tokens]:
        # A text that spells a special token stays text, unless we owe a repository its own library's vectors.
        return tokenize(self.tokenizer, prompts, self._max_length, split_special_tokens=not self.card.repository)

    def pad(self, batch: Sequence[Tokens]) -> tuple[Tensor, Tensor]:
        """Always on the right, so that positions start at 0."""
        # A dispatched model keeps offloaded weights on `meta`, and moves its inputs itself.
        device = self._device if self.model.device.type == "meta" else self.model.device
        return pad_batch(self.tokenizer, batch, device)

    @torch.inference_mode()
    def pool(self, batch: Sequence[Tokens]) -> list[np.ndarray]:
        """For each recipe, float32 vectors of shape [batch, width]."""
        ids, mask = self.pad(batch)
        pooled: dict[int, Tensor] = {}

        def consume(layer: int, states: Tensor) -> None:
            for index, recipe in enumerate(self.recipes):
                if recipe.layer == layer:
                    pooled[index] = self._pool(recipe, states.float(), mask.to(states.device), batch)

        self.reader.read(ids, mask, {recipe.layer or 0 for recipe in self.recipes}, consume)
        return [pooled[index].float().cpu().numpy() for index in range(len(self.recipes))]

    def _pool(self, recipe: Recipe, states: Tensor, mask: Tensor, batch: Sequence[Tokens]) -> Tensor:
        if recipe.pooling == REPOSITORY:
            return self._repository_head(states, mask)
        if recipe.pooling == "cls":
            return states[:, 0].clone()
        if recipe.pooling == "last":
            return states[torch.arange(len(states)), mask.sum(1) - 1]
        chosen = mask.bool()
        if recipe.pool_over == "last-field":
            starts = torch.tensor([tokens.last_field for tokens in batch], device=mask.device)
            chosen = chosen & (torch.arange(mask.shape[1], device=mask.device) >= starts[:, None])
        return states.where(chosen[..., None], 0).sum(1) / chosen.sum(1, keepdim=True)

    def _repository_head(self, states: Tensor, mask: Tensor) -> Tensor:
        features: dict[str, Any] = {"token_embeddings": states, "attention_mask": mask}
        if self._prefix:
            ids = self.tokenizer(self._prefix)["input_ids"]
            features["prompt_length"] = len(ids) - (ids[-1] in self.tokenizer.all_special_ids)
        for module in list(self.repository)[1:]:
            weight = next(module.parameters(), None)
            if weight is not None and "sentence_embedding" in features:  # a dense layer in the model's number type
                features["sentence_embedding"] = features["sentence_embedding"].to(weight)
            features = module(features)
        return features["sentence_embedding"][:, : self.repository.truncate_dim]

    def library_vectors(self, prompts: Sequence[Prompt]) -> np.ndarray:
        """What `SentenceTransformer.encode` makes of the same prompts."""
        texts = [spelled(prompt).removeprefix(self._prefix) for prompt in prompts]
        return self.repository.encode(texts, prompt=self._prefix, show_progress_bar=False).astype(np.float32)

    def _matches_repository(self) -> bool:
        sample = [(Piece(self._prefix, False), *_SAMPLE)]
        expected = self.library_vectors(sample)
        index = [recipe.pooling for recipe in self.recipes].index(REPOSITORY)
        return agree(self.pool(self.tokenize(sample))[index], expected, self.recipes[0])

    def _through_library(self, prompts: Sequence[Prompt], size: int = 64) -> Iterator[Batch]:
        if len(self.recipes) > 1:
            raise TagpipeError("This repository's own recipe cannot share a pass with others. Encode it alone.")
        for start in range(0, len(prompts), size):
            part = prompts[start : start + size]
            cut = [tokens.truncated for tokens in self.tokenize(part)] if self.card.layers else [False] * len(part)
            yield Batch(range(start, start + len(part)), [self.library_vectors(part)], cut)


def relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    """The largest distance between matching rows, as a share of the expected row's length."""
    lengths = np.maximum(np.linalg.norm(expected, axis=1), 1e-12)
    return float((np.linalg.norm(actual - expected, axis=1) / lengths).max())


def tolerance(recipe: Recipe) -> float:
    return 1e-4 if recipe.dtype == "float32" else 5e-2


def agree(actual: np.ndarray, expected: np.ndarray, recipe: Recipe) -> bool:
    return actual.shape == expected.shape and relative_error(actual, expected) <= tolerance(recipe)
