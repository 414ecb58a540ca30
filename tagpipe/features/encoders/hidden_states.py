"""Reading `hidden_states[k]` of any transformer without running the layers above k."""

import inspect
from collections.abc import Callable, Collection
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from tagpipe.runtime.errors import cause_of, log

Consumer = Callable[[int, Tensor], None]


class _DeepEnough(Exception):
    pass


class LayerReader:
    """`hidden_states[k]` is the input of block k, so a hook there reads it and stops the pass.

    Cutting the model to k blocks would not do: it would apply the final norm, which `hidden_states[k]` lacks.
    """

    def __init__(self, model: Any, depth: int) -> None:
        self._model, self._depth = model, depth
        self._options = {"use_cache": False} if "use_cache" in inspect.signature(model.forward).parameters else {}
        stacks = (module for module in model.modules() if isinstance(module, nn.ModuleList) and len(module) == depth)
        self._blocks: nn.ModuleList | None = next(stacks, None)
        self._checked = False

    @torch.inference_mode()
    def obstacle(self, ids: Tensor, mask: Tensor) -> str | None:
        """Why the model gives no state for each of these tokens, or None if it does."""
        try:
            shape = self._model(input_ids=ids, attention_mask=mask, **self._options)[0].shape
        except Exception as error:  # a model that also needs images or sound fails in a way of its own
            return f"it does not run on text alone ({cause_of(error)})"
        return None if shape[:-1] == ids.shape else "it gives no vector for each token"

    def read(self, ids: Tensor, mask: Tensor, layers: Collection[int], consume: Consumer) -> None:
        """Call `consume(k, states)` for each of `layers`, with states of shape [batch, length, width]."""
        if set(layers) == {self._depth} or self._hooks_work(ids[:1, :4], mask[:1, :4]):
            self._read_by_hooks(ids, mask, layers, consume)
        else:
            states = self.all_states(ids, mask)
            for layer in layers:
                consume(layer, states[layer])

    def all_states(self, ids: Tensor, mask: Tensor) -> tuple[Tensor, ...]:
        """The slow, obvious way."""
        return self._model(input_ids=ids, attention_mask=mask, output_hidden_states=True, **self._options).hidden_states

    def _read_by_hooks(self, ids: Tensor, mask: Tensor, layers: Collection[int], consume: Consumer) -> None:
        def tap(layer: int, block: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            consume(layer, args[0] if args else kwargs["hidden_states"])
            if layer == max(layers):
                raise _DeepEnough

        with ExitStack() as hooks, suppress(_DeepEnough):
            for layer in set(layers) - {self._depth}:
                assert self._blocks is not None
                hooks.enter_context(
                    self._blocks[layer].register_forward_pre_hook(partial(tap, layer), with_kwargs=True)
                )
            consume(self._depth, self._model(input_ids=ids, attention_mask=mask, **self._options)[0])

    def _hooks_work(self, ids: Tensor, mask: Tensor) -> bool:
        """Try the hooks once on a few tokens: an architecture may share, transpose or pad between its blocks."""
        if self._blocks is not None and not self._checked:
            hooked: dict[int, Tensor] = {}
            with suppress(KeyError):
                self._read_by_hooks(ids, mask, range(self._depth + 1), hooked.__setitem__)
            if not all(
                layer in hooked
                and hooked[layer].shape == states.shape
                and torch.allclose(hooked[layer].to(states), states, rtol=1e-2, atol=1e-3, equal_nan=True)
                for layer, states in enumerate(self.all_states(ids, mask))
            ):
                self._blocks = None
        if self._blocks is None and not self._checked:
            log.info("This architecture cannot stop early, so all its layers run. The vectors are the same.")
        self._checked = True
        return self._blocks is not None
