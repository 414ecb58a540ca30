"""Reading `hidden_states[k]` of any transformer, without running the layers above k or a prompt's opening again."""

import inspect
from collections.abc import Callable, Collection
from contextlib import ExitStack, suppress
from functools import cached_property, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers import DynamicCache

from tagpipe.features.encoders.tokens import common_length
from tagpipe.runtime.errors import cause_of, log

Consumer = Callable[[int, Tensor], None]


class _DeepEnough(Exception):
    pass


class _OpeningCache(DynamicCache):
    """The keys and values of a prompt's opening. Once frozen, it serves them to any batch and stores nothing more."""

    is_frozen = False

    def update(self, keys: Tensor, values: Tensor, layer_idx: int, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
        if not self.is_frozen:
            return super().update(keys, values, layer_idx, *args, **kwargs)
        stored = self.layers[layer_idx]
        return _after(stored.keys, keys), _after(stored.values, values)


def _after(opening: Tensor, rest: Tensor) -> Tensor:
    """Join [1, ..., tokens, width] before each row of [batch, ..., more tokens, width]."""
    return torch.cat([opening.expand(len(rest), *opening.shape[1:]), rest], dim=-2)


class _Opening(NamedTuple):
    ids: Tensor  # [1, tokens]
    cache: _OpeningCache
    states: dict[int, Tensor]  # by layer


class LayerReader:
    """`hidden_states[k]` is the input of block k, so a hook there reads it and stops the pass.

    Taking the output of a model with k blocks would not do: it has been through the final norm. Architectures differ,
    so each shortcut is first held against the plain pass.

    Args:
        model: A transformer without a head.
        depth: Its number of blocks.
        layers: The indices into `hidden_states` that `read` gives.
        probe: Returns a few token ids for those trials, of shape [1, length] and on the model's device.
    """

    def __init__(self, model: Any, depth: int, layers: Collection[int], probe: Callable[[], Tensor]) -> None:
        self._model, self._depth, self._layers, self._probe = model, depth, set(layers), probe
        arguments = inspect.signature(model.forward).parameters
        self._options = {"use_cache": False} if "use_cache" in arguments else {}
        self._cache_argument = "cache" if "cache" in arguments else "past_key_values"  # by transformers' release
        self._blocks = text_blocks(model, depth)
        self._opening: _Opening | None = None

    def drop_later_blocks(self, place: Callable[[], None]) -> None:
        """Remove from the model the blocks that need not run. `place` puts what remains on its device."""
        kept = max(self._layers) + 1
        later = list(self._blocks[kept:])
        del self._blocks[kept:]
        place()
        if later and not self._stops_early:
            self._blocks.extend(later)
            place()

    def running_parts(self) -> nn.Module:
        """Return a module that holds the linear layers which a pass goes through."""
        deepest = max(self._layers)
        return self._blocks[:deepest] if deepest < self._depth and self._stops_early else self._model

    @torch.inference_mode()
    def obstacle(self) -> str | None:
        """Why the model gives no state for each token, or None if it does."""
        ids = self._probe()
        try:
            shape = self._model(input_ids=ids, attention_mask=torch.ones_like(ids), **self._options)[0].shape
        except Exception as error:  # a model that also needs images or sound fails in a way of its own
            return f"it does not run on text alone ({cause_of(error)})"
        return None if shape[:-1] == ids.shape else "it gives no vector for each token"

    @cached_property
    @torch.inference_mode()
    def is_causal(self) -> bool:
        """Whether the states of the first tokens stay the same when the later tokens change."""
        ids = self._probe()
        half = ids.shape[1] // 2
        both = torch.cat([ids, torch.cat([ids[:, :half], ids[:, :half]], dim=1)])
        first, second = self._model(input_ids=both, attention_mask=torch.ones_like(both), **self._options)[0]
        return _agree(first[:half], second[:half], tolerance=1e-5)

    @cached_property
    @torch.inference_mode()
    def _can_share_opening(self) -> bool:
        if not (self._stops_early and self.is_causal):
            return False
        ids, shared = self._probe(), dict[int, Tensor]()
        with suppress(Exception):  # a recurrent model has a cache of its own kind, and fails in its own way
            self._read_after(
                self._run_opening(ids[:, : ids.shape[1] // 2]), ids, torch.ones_like(ids), shared.__setitem__
            )
        return all(layer in shared and _agree(shared[layer], states) for layer, states in self._collect(ids).items())

    @torch.inference_mode()
    def share_opening(self, ids: Tensor) -> bool:
        """Run once the tokens with which the prompts start, [1, length]. Returns whether the model allows that."""
        self._opening = self._run_opening(ids) if self._can_share_opening else None
        return self._opening is not None

    def _run_opening(self, ids: Tensor) -> _Opening:
        cache = _OpeningCache()
        states = self._collect(ids, use_cache=True, **{self._cache_argument: cache})
        cache.is_frozen = True
        return _Opening(ids, cache, states)

    def read(self, ids: Tensor, mask: Tensor, consume: Consumer) -> None:
        """Call `consume(k, states)` for each of the layers, with states of shape [batch, length, width]."""
        if not self._stops_early:
            states = all_states(self._model, ids, mask)
            for layer in self._layers:
                consume(layer, states[layer])
        elif self._opening and _starts_with(ids, mask, self._opening.ids):
            self._read_after(self._opening, ids, mask, consume)
        else:
            self._read_by_hooks(ids, mask, consume)

    def _read_after(self, opening: _Opening, ids: Tensor, mask: Tensor, consume: Consumer) -> None:
        def consume_whole(layer: int, states: Tensor) -> None:
            consume(layer, _after(opening.states[layer], states))

        rest = ids[:, opening.ids.shape[1] :]
        self._read_by_hooks(rest, mask, consume_whole, use_cache=True, **{self._cache_argument: opening.cache})

    def _collect(self, ids: Tensor, **options: Any) -> dict[int, Tensor]:
        states: dict[int, Tensor] = {}
        self._read_by_hooks(ids, torch.ones_like(ids), states.__setitem__, **options)
        return states

    def _read_by_hooks(self, ids: Tensor, mask: Tensor, consume: Consumer, **options: Any) -> None:
        def tap(layer: int, block: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            consume(layer, _main_stream(self._model, args[0] if args else kwargs["hidden_states"]))
            if layer == max(self._layers):
                raise _DeepEnough

        with ExitStack() as hooks, suppress(_DeepEnough):
            for layer in self._layers - {self._depth}:
                hook = partial(tap, layer)
                hooks.enter_context(self._blocks[layer].register_forward_pre_hook(hook, with_kwargs=True))
            consume(self._depth, self._model(input_ids=ids, attention_mask=mask, **self._options | options)[0])

    @cached_property
    @torch.inference_mode()
    def _stops_early(self) -> bool:
        """Whether the hooks give the hidden states. An architecture may share, transpose or pad between its blocks."""
        if self._layers == {self._depth}:
            return True
        ids = self._probe()
        with suppress(Exception):  # it has no stack of blocks, or does not run without some of them
            hooked, states = self._collect(ids), all_states(self._model, ids, torch.ones_like(ids))
            if all(_agree(hooked[layer], states[layer]) for layer in self._layers):
                return True
        log.info("This architecture cannot stop early, so all its layers run. The vectors are the same.")
        return False


def text_blocks(model: Any, depth: int) -> nn.ModuleList:
    """Return the stack of `depth` blocks that is nearest to the token embeddings, since a vision tower may be as deep.

    It is empty where the model has none.
    """
    names = {module: name for name, module in model.named_modules()}
    stacks = [module for module in names if isinstance(module, nn.ModuleList) and len(module) == depth]
    table = ""
    with suppress(AttributeError, NotImplementedError, KeyError):
        table = names[model.get_input_embeddings()]

    def nearness(stack: nn.Module) -> int:
        return common_length(names[stack].split("."), table.split("."))

    return max(stacks, key=nearness, default=nn.ModuleList())


def all_states(model: Any, ids: Tensor, mask: Tensor) -> list[Tensor]:
    """Return every layer's states in the slow, obvious way. The last are the model's output."""
    output = model(input_ids=ids, attention_mask=mask, output_hidden_states=True)
    return [*(_main_stream(model, states) for states in output.hidden_states[:-1]), output[0]]


def _main_stream(model: Any, states: Tensor) -> Tensor:
    """Gemma 3n carries several copies of the states between its blocks, of which one goes through them."""
    return states[model.config.get_text_config().altup_active_idx] if states.dim() == 4 else states


def _starts_with(ids: Tensor, mask: Tensor, opening: Tensor) -> bool:
    """Whether every row starts with the opening, and has a token after it."""
    length = opening.shape[1]
    return ids.shape[1] > length and bool((ids[:, :length] == opening).all() and mask[:, length].all())


def _agree(first: Tensor, second: Tensor, tolerance: float | None = None) -> bool:
    """Whether each token's two states are the same, by default up to the rounding of their number type."""
    tolerance = tolerance or (1e-3 if first.dtype == torch.float32 else 5e-2)
    if first.shape != second.shape:
        return False
    first, second = first.float(), second.float().to(first.device)
    return bool(((first - second).norm(dim=-1) <= tolerance * second.norm(dim=-1)).all())
