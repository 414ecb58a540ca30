"""Encoding against ONNX Runtime and OpenVINO, in CPU seconds on one thread. `pip install '.[bench]'` adds them."""

import importlib.util
import os
import sys
import tempfile
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from bench_tools import report
from sklearn.preprocessing import normalize

import tagpipe
from tagpipe.config.model_spec import ALIASES, ModelSpec
from tagpipe.features.jobs import check_encodable
from tagpipe.features.prompts import Piece

TURN = 8  # texts that each side encodes before the next has its turn, so that a busy spell falls on all of them
PEER_BATCH = 4
Encode = Callable[[list[str]], np.ndarray]
Forward = Callable[[dict[str, np.ndarray]], list[np.ndarray]]


class LastLayer(torch.nn.Module):
    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return self.network(input_ids=ids, attention_mask=mask, use_cache=False)[0]


def export(network: Any, path: Path) -> None:
    axes = {name: {0: "batch", 1: "length"} for name in ("ids", "mask")}
    example = torch.ones(2, 8, dtype=torch.long), torch.ones(2, 8, dtype=torch.long).triu().flip(1)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            LastLayer(network).eval(), example, path, input_names=[*axes], dynamic_axes=axes, dynamo=False
        )


def onnx_runtime(path: Path) -> Forward:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return partial(onnxruntime.InferenceSession(path, options).run, None)


def open_vino(path: Path) -> Forward:
    import openvino

    options = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32", "ENABLE_CPU_PINNING": False}
    return openvino.Core().compile_model(path, "CPU", options)


def through_peer(forward: Forward, tokenizer: Any, max_length: int, texts: list[str]) -> np.ndarray:
    sums = []
    for start in range(0, len(texts), PEER_BATCH):
        options = {"padding": True, "padding_side": "right", "truncation": True, "max_length": max_length}
        batch = tokenizer(texts[start : start + PEER_BATCH], return_tensors="np", **options)
        states = forward({"ids": batch["input_ids"], "mask": batch["attention_mask"]})[0]
        sums.append(np.einsum("btd,bt->bd", states, batch["attention_mask"].astype(np.float32)))
    return np.concatenate(sums)


def through_tagpipe(encoder: Any, texts: list[str]) -> np.ndarray:
    batches = list(encoder([(Piece(text, True),) for text in texts]))
    order = np.argsort(np.concatenate([batch.positions for batch in batches]))
    return np.concatenate([batch.values[0] for batch in batches])[order]


@contextmanager
def counted(seconds: dict[str, float], side: str) -> Iterator[None]:
    started = time.process_time()
    yield
    seconds[side] += time.process_time() - started


def compare_runtimes(graph: Any, model: str, turns: int, folder: Path) -> None:
    from onnxruntime.quantization import quantize_dynamic

    def start(**options: object) -> Any:
        return check_encodable(graph, ModelSpec(name=model, **options), torch.device("cpu")).start()

    encoder = start()  # uncounted: it downloads the model and imports transformers
    tokenizer, max_length = encoder.tokenizer.tokenizer, encoder.tokenizer.max_length
    # A peer is given its ONNX file ready made, as if downloaded.
    whole, quantised = folder / f"{model}.onnx", folder / f"{model}-int8.onnx"
    export(transformers.AutoModel.from_pretrained(ALIASES[model], dtype=torch.float32), whole)
    quantize_dynamic(whole, quantised, op_types_to_quantize=["MatMul"], per_channel=True, reduce_range=True)

    def peer(runtime: Callable[[Path], Forward], path: Path) -> Encode:
        return partial(through_peer, runtime(path), tokenizer, max_length)

    starts: dict[str, Callable[[], Encode]] = {
        "tagpipe": lambda: partial(through_tagpipe, start()),
        "tagpipe in int8": lambda: partial(through_tagpipe, start(dtype="int8")),
        "ONNX Runtime": partial(peer, onnx_runtime, whole),
        "OpenVINO": partial(peer, open_vino, whole),
        "ONNX Runtime in int8": partial(peer, onnx_runtime, quantised),
    }
    setup, work, vectors, sides = defaultdict(float), defaultdict(float), defaultdict(list), {}
    for side, make in starts.items():
        with counted(setup, side):
            sides[side] = make()
            sides[side](["A first text, which warms the kernels up."])

    # Each turn is a run of the whole graph's texts in order of length, so it pads as little as the whole graph would.
    lengths = [len(ids) for ids in tokenizer(list(graph.texts), verbose=False)["input_ids"]]
    texts = [graph.texts[index] for index in np.argsort(lengths)]
    for first in ((np.arange(turns) + 0.5) / turns * (len(texts) - TURN)).astype(int):
        for side, encode in sides.items():
            with counted(work, side):
                vectors[side].append(encode(texts[first : first + TURN]))

    total = {side: setup[side] + work[side] * len(texts) / (turns * TURN) for side in sides}
    unit = {side: normalize(np.concatenate(rows)) for side, rows in vectors.items()}
    for side in list(sides)[1:]:
        cosine = (unit[side] * unit["tagpipe"]).sum(axis=1).min()
        detail = f"{total[side]:.0f} s against {total['tagpipe']:.0f} s, with a cosine of at least {cosine:.4f}"
        report(f"Cora through {model}, {side}: speed over tagpipe's", detail, total["tagpipe"] / total[side], "×")


def runtimes() -> None:
    if not all(importlib.util.find_spec(name) for name in ("onnx", "onnxruntime", "openvino")):
        print("| runtimes | not run: `pip install '.[bench]'` adds the peers | |")
        return
    # Both peers report their use to their makers unless they are stopped.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    sys.modules["openvino_telemetry"] = None
    threads, graph = torch.get_num_threads(), tagpipe.load("cora")
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        compare_runtimes(graph, "minilm", 24, Path(folder))
        compare_runtimes(graph, "smollm2-135m", 4, Path(folder))
    torch.set_num_threads(threads)
