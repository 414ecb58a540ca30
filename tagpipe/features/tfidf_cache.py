"""The cache of fitted TF-IDF, so that an unchanged corpus is not fitted again.

A fit depends on every text, so it is kept for the whole corpus, in `tfidf/KEY/`. As with the shards of vectors, its
one file is written atomically and is named after the hash of its bytes.
"""

import json
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.numpy
import xxhash

from tagpipe.features.cache import intact_shards, tfidf_folders
from tagpipe.features.cost import Meter, Work
from tagpipe.features.encoders.tfidf import Tfidf
from tagpipe.runtime import scratch
from tagpipe.runtime.devices import CPU
from tagpipe.runtime.errors import TagpipeError, log
from tagpipe.runtime.files import cache_folder, digest, write_atomically
from tagpipe.runtime.processes import process_group

VERSION = 1  # part of the key: raise it when `Tfidf.fit` gives other vectors, or the file changes
MAX_BYTES = 2 << 30  # every edit of a corpus makes a new fit, so the oldest are removed beyond this


class FittedTfidf(NamedTuple):
    tfidf: Tfidf
    x: np.ndarray
    work: Work  # what fitting and encoding took, whenever it happened
    cached: bool


def fit_cached(texts: Sequence[str]) -> FittedTfidf:
    """TF-IDF fitted on `texts`, and their rows: from the cache if it has them, and into it if not."""
    folder = cache_folder() / "tfidf" / _corpus_key(texts)
    for data in intact_shards(sorted(folder.glob("*.safetensors"))):
        arrays = safetensors.numpy.load(data)
        tfidf = Tfidf.from_state(json.loads(arrays["description"].tobytes()), arrays)
        x = arrays["x"] if "x" in arrays else tfidf.encode(texts)
        work = Work(**{name: arrays[name].item() for name in Work._fields if name in arrays})
        return FittedTfidf(tfidf, x, work, cached=True)
    import sklearn.feature_extraction.text  # noqa: F401  Importing it is no part of what the fit costs.

    meter = Meter(CPU)
    with meter.watching_memory():
        tfidf = Tfidf.fit(texts)
        fitted = FittedTfidf(tfidf, tfidf.encode(texts), meter.read(), cached=False)
    if not process_group().is_main_process:  # every process fits the same, and one copy is enough
        return fitted
    try:
        _write(folder, fitted)
    except TagpipeError as error:
        log.info("TF-IDF will be fitted again next time, since %s cannot be written (%s).", folder, error.__cause__)
    else:
        _remove_oldest()
    return fitted


def _corpus_key(texts: Sequence[str]) -> str:
    hasher = xxhash.xxh3_128(seed=VERSION)
    for text in texts:
        data = text.encode(errors="surrogatepass")
        hasher.update(len(data).to_bytes(8, "little") + data)
    return hasher.hexdigest()[:20]


def _write(folder: Path, fitted: FittedTfidf) -> None:
    description, arrays = fitted.tfidf.state()
    arrays |= {
        "description": np.frombuffer(json.dumps(description).encode(), np.uint8),
        **{name: np.array([figure], np.float64) for name, figure in fitted.work._asdict().items()},
    }
    if not scratch.is_large(*fitted.x.shape):  # a large matrix is mapped, and must not be copied into memory
        arrays["x"] = fitted.x
    data = safetensors.numpy.save(arrays)
    write_atomically(folder / f"{digest(data)}.safetensors", data)


def _remove_oldest() -> None:
    total = 0
    with suppress(OSError):  # another process may be removing them too
        for folder in tfidf_folders():
            total += sum(path.stat().st_size for path in folder.iterdir())
            if total > MAX_BYTES:
                shutil.rmtree(folder)
