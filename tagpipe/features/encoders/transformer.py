"""The encoder that runs a Hugging Face model."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from tagpipe.features.batches import Batch, Tokens, all_vectors
from tagpipe.features.encoders.cards import only_pools, unsupported
from tagpipe.features.encoders.hidden_states import LayerReader
from tagpipe.features.encoders.int8_damage import refuse_damage
from tagpipe.features.encoders.linear_layers import (
    Float32Linear,
    UnroundedLinear,
    has_onednn,
    int8_layer,
    replace_linear_layers,
)
from tagpipe.features.encoders.loading import LoadedModel, load_plain, load_with_modules, load_with_pooling
from tagpipe.features.encoders.repository import Repository
from tagpipe.features.encoders.tokens import PromptTokenizer, run_in_batches, vocabulary_size
from tagpipe.features.prompts import Piece, Prompt, escaped, spelled
from tagpipe.features.recipe import REPOSITORY, ModelCard, Recipe, UnusableRecipes
from tagpipe.runtime.errors import TagpipeError, log

# On a CPU small batches win, since their activations stay in the processor's cache.
TOKEN_BUDGET = {"cpu": 512, "mps": 8192, "cuda": 32768}
_SAMPLE: Prompt = (Piece(" A Short Text, to see how this model reads. ", True),)


class TransformerEncoder:
    """Runs several recipes, which differ only in layer and pooling, in one pass."""

    def __init__(self, loaded: LoadedModel, card: ModelCard, recipes: Sequence[Recipe], device: torch.device) -> None:
        first = recipes[0]
        assert first.max_length
        self.recipes, self.card, self._device = recipes, card, device
        self.network, self.library = loaded.network, loaded.library
        self._loaded = loaded
        self.parameters = _count_parameters(loaded)
        # Some repositories leave their prompt out of the pooling, so they must be told where it ends.
        prefixes = (text for text in (card.prefix, *card.prompts.values()) if first.template.startswith(escaped(text)))
        self._prefix = max(prefixes, key=len, default="")
        self.uses_library = card.layers == 0  # whether sentence-transformers tokenises, batches and pools
        if self.uses_library:
            return
        # A repository's vectors must equal its library's, which reads a spelled special token as that token.
        self.tokenize = PromptTokenizer(
            loaded.tokenizer, first.max_length, vocabulary_size(self.network), split_special_tokens=not card.repository
        )
        self.reader = LayerReader(self.network, card.layers)
        obstacle = self.reader.obstacle(*self.pad([Tokens([self.tokenize.filler_id] * 8, 0, False)]))
        if self.library is not None:
            self.library.max_seq_length = first.max_length
            if obstacle or not self._matches_library():
                log.info("%s prepares its texts in its own way, so sentence-transformers runs it.", loaded.name)
                self.uses_library = True
        elif obstacle:
            raise unsupported(loaded.name, type(self.network).__name__, obstacle)

    @classmethod
    def load(
        cls,
        checkpoint: Repository,
        card: ModelCard,
        recipes: Sequence[Recipe],
        device: torch.device,
        device_map: str | None,
        checked: Sequence[Prompt] = (),
    ) -> Self:
        """In int8, the model is refused if the rounding damages its vectors of the `checked` prompts."""
        dtype = recipes[0].dtype
        assert dtype
        rounded = int8_layer(checkpoint.name, card.layers, device, device_map) if dtype == "int8" else None
        with_modules = any(recipe.pooling == REPOSITORY for recipe in recipes)
        if card.layers == 0 and not with_modules:
            raise TagpipeError(f"{checkpoint.name} has no token states to pool. Leave out --pooling and --prompt.")
        if not with_modules:
            load = load_plain
        else:
            load = load_with_pooling if only_pools(checkpoint, card) else load_with_modules
        loaded = load(checkpoint, dtype, device, device_map)
        parameters = _count_parameters(loaded)  # the layers that replace the linear ones hold their weights otherwise
        if rounded:
            replace_linear_layers(loaded.network, UnroundedLinear)
            (loaded.network if loaded.library is None else loaded.library).float()
            exact = all_vectors(cls(loaded, card, recipes, device), checked) if checked else []
            replace_linear_layers(loaded.network, rounded)
        elif dtype == "float32" and card.layers and has_onednn(device, device_map):
            replace_linear_layers(loaded.network, Float32Linear)
        encoder = cls(loaded, card, recipes, device)
        encoder.parameters = parameters
        if rounded and checked:
            refuse_damage(recipes, all_vectors(encoder, checked), exact)
        return encoder

    def __call__(self, prompts: Sequence[Prompt]) -> Iterator[Batch]:
        if self.uses_library:
            yield from self._through_library(prompts)
            return
        # Once glibc has freed a block this large, it reuses the activations' pages in place of asking for new ones.
        torch.empty(30 << 20, dtype=torch.uint8)
        budget = TOKEN_BUDGET[self._device.type]
        for positions, tokens, vectors in run_in_batches(prompts, self.tokenize, self.pool, budget):
            yield Batch(positions, vectors, tokens, self.parameters)

    def pad(self, batch: Sequence[Tokens]) -> tuple[Tensor, Tensor]:
        """Always on the right, so that positions start at 0."""
        # A dispatched model keeps offloaded weights on `meta`, and moves its inputs itself.
        return self.tokenize.pad(batch, self._device if self.network.device.type == "meta" else self.network.device)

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
        if recipe.pooling == REPOSITORY and self.library is None:
            pooled = self._pool(recipe.model_copy(update={"pooling": self.card.pooling}), states, mask, batch)
            return torch.nn.functional.normalize(pooled) if self._loaded.normalises else pooled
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
            ids = self.library.tokenizer(self._prefix)["input_ids"]
            features["prompt_length"] = len(ids) - (ids[-1] in self.library.tokenizer.all_special_ids)
        for module in list(self.library)[1:]:
            weight = next(module.parameters(), None)
            if weight is not None and "sentence_embedding" in features:  # a dense layer in the model's number type
                features["sentence_embedding"] = features["sentence_embedding"].to(weight)
            features = module(features)
        return features["sentence_embedding"][:, : self.library.truncate_dim]

    def library_vectors(self, prompts: Sequence[Prompt]) -> np.ndarray:
        """What `SentenceTransformer.encode` makes of the same prompts."""
        texts = [spelled(prompt).removeprefix(self._prefix) for prompt in prompts]
        size = 32 if self.uses_library else 1  # as a reference, it must not depend on the tokenizer's pad token
        library = self._loaded.reference() if self._loaded.reference else self.library
        if self._loaded.reference:
            library.max_seq_length = self.recipes[0].max_length
        vectors = library.encode(texts, prompt=self._prefix, batch_size=size, show_progress_bar=False)
        return vectors.astype(np.float32)

    def _matches_library(self) -> bool:
        sample = [(Piece(self._prefix, False), *_SAMPLE)]
        expected = self.library_vectors(sample)
        index = [recipe.pooling for recipe in self.recipes].index(REPOSITORY)
        return agree(self.pool(self.tokenize(sample))[index], expected, self.recipes[0])

    def _through_library(self, prompts: Sequence[Prompt], size: int = 64) -> Iterator[Batch]:
        if len(self.recipes) > 1:
            others = [index for index, recipe in enumerate(self.recipes) if recipe.pooling != REPOSITORY]
            raise UnusableRecipes(others, "This repository's own recipe cannot share a pass. Encode others apart.")
        for start in range(0, len(prompts), size):
            part = prompts[start : start + size]
            tokens = self.tokenize(part) if self.card.layers else []
            yield Batch(range(start, start + len(part)), [self.library_vectors(part)], tokens, self.parameters)


def _count_parameters(loaded: LoadedModel) -> int:
    return sum(weight.numel() for weight in (loaded.network if loaded.library is None else loaded.library).parameters())


def relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    """The largest distance between matching rows, as a share of the expected row's length."""
    lengths = np.maximum(np.linalg.norm(expected, axis=1), 1e-12)
    return float((np.linalg.norm(actual - expected, axis=1) / lengths).max())


def tolerance(recipe: Recipe) -> float:
    """In int8 a last bit can tip a rounding, so two passes may differ by as much as either does from float32."""
    return {"float32": 1e-4, "int8": 0.2}.get(recipe.dtype or "", 5e-2)


def agree(actual: np.ndarray, expected: np.ndarray, recipe: Recipe) -> bool:
    return actual.shape == expected.shape and relative_error(actual, expected) <= tolerance(recipe)
