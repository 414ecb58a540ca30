"""One graph under one kind of split, with the models and domains that every cell on it shares."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from tagpipe.data.graph import Split, TextGraph
from tagpipe.data.shift import Shift
from tagpipe.pipeline.encoded import EncodedGraph
from tagpipe.pipeline.features import Model, featurise


@dataclass(frozen=True, eq=False)
class Dataset:
    graph: TextGraph
    models: list[Model]
    splits: dict[int, Split | None]  # by seed; None where there is nothing to score
    domains: np.ndarray | None  # under shift, of the source nodes
    shift: Shift | None = None
    visible: TextGraph | None = None  # the source nodes' own graph, if the others are hidden
    split_name: str = "none"
    warnings: tuple[str, ...] = ()  # about the graph and its splits

    def encoded(self, model: Model, device: torch.device) -> Iterator[tuple[int, EncodedGraph]]:
        """Each seed's features. The language model has been released by the time they are yielded.

        `--layer auto` is chosen anew for each seed, since one seed's validation nodes are another's test nodes.
        """
        encoded = None
        for seed, split in self.splits.items():
            fixed = model.with_layers(self.graph, split, device)
            if encoded is None or encoded.features.model != fixed:
                tfidf, visible = encoded.features.tfidf if encoded else None, None
                if self.visible:  # encoded apart, so that neither TF-IDF nor a prompt that quotes neighbours sees more
                    visible = EncodedGraph(
                        self.visible, featurise(self.visible, fixed, device, tfidf), device, self.domains
                    )
                features = featurise(self.graph, fixed, device, visible.features.tfidf if visible else tfidf)
                anchors = self.shift.source if self.shift else None
                encoded = EncodedGraph(self.graph, features, device, self.domains, anchors, visible)
            yield seed, encoded
