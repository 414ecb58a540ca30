"""A model behind an OpenAI-compatible `/v1/embeddings` server."""

import os
import re
import time
from collections.abc import Sequence
from typing import Any

import httpx
import numpy as np

from tagpipe.features.batches import BadPrompt
from tagpipe.runtime.errors import TagpipeError, first_line

KEY_VARIABLE = "TAGPIPE_API_KEY"
ATTEMPTS = 5
FIRST_WAIT, LONGEST_WAIT = 0.5, 30.0
TIMEOUT = httpx.Timeout(300.0, connect=5.0)
_TRANSIENT = (408, 429, 500, 502, 503, 504)
_TOO_LARGE = re.compile(r"too (large|long|many)|batch size|context (length|size|window)|maximum|exceed|less than", re.I)


class _TooLarge(Exception):
    pass


def embeddings_url(endpoint: str) -> str:
    """Accepts `http://host:port`, with or without `/v1` or `/v1/embeddings`."""
    try:
        url = httpx.URL(endpoint)
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise TagpipeError("--endpoint needs a full address, such as http://localhost:8080/v1.")
    if url.userinfo or url.query:  # results record the address
        raise TagpipeError(f"--endpoint must not hold a password or a query. Put the key in {KEY_VARIABLE}.")
    path = url.path.rstrip("/").removesuffix("/embeddings") or "/v1"
    return str(url.copy_with(path=f"{path}/embeddings"))


class EndpointEncoder:
    def __init__(self, endpoint: str, model: str) -> None:
        self.url, self._model = embeddings_url(endpoint), model
        self.name = f"{model} at {self.url}"
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise TagpipeError(f"{KEY_VARIABLE} holds characters that no key has. Set it again.")
        self._most = 32  # texts a request; it shrinks to what the server takes

    def encode(self, texts: Sequence[str]) -> np.ndarray:
        parts, done = [], 0
        headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        with httpx.Client(headers=headers, timeout=TIMEOUT) as client:
            while done < len(texts):
                # Servers refuse an empty input.
                batch = [text if text.strip() else "." for text in texts[done : done + self._most]]
                try:
                    parts.append(self._vectors(self._post(client, batch), len(batch)))
                    done += len(batch)
                except _TooLarge as error:
                    if len(batch) == 1:
                        message = f"is too long for the server ({error}). Shorten it, or raise the server's limit."
                        raise BadPrompt(done, message) from None
                    self._most = len(batch) // 2
        if len({part.shape[1] for part in parts}) > 1:
            raise TagpipeError(f"{self.url} sent vectors of different widths. Check that it serves one model.")
        return np.concatenate(parts)

    def _post(self, client: httpx.Client, texts: list[str]) -> httpx.Response:
        for attempt in range(ATTEMPTS):
            wait = FIRST_WAIT * 2**attempt
            try:
                reply = client.post(self.url, json={"model": self._model, "input": texts, "encoding_format": "float"})
            except (httpx.ConnectError, httpx.ConnectTimeout) as error:
                raise TagpipeError(
                    f"Cannot connect to {self.url}: {first_line(error)}. Is the server running?"
                ) from None
            except httpx.TransportError as error:
                cause = first_line(error)
            else:
                if reply.is_success:
                    return reply
                cause = self._refusal(reply)
                asked = reply.headers.get("Retry-After", "")
                wait = float(asked) if asked.isdecimal() else wait
            if attempt + 1 < ATTEMPTS:
                time.sleep(min(wait, LONGEST_WAIT))
        raise TagpipeError(f"{self.url} failed {ATTEMPTS} times ({cause}). Run the same command again to go on.")

    def _refusal(self, reply: httpx.Response) -> str:
        """The cause, if another try may help. Otherwise this raises."""
        body = reply.text.replace(self._key, "***") if self._key else reply.text
        status, cause = reply.status_code, f"HTTP {reply.status_code}: {' '.join(body.split())[:200]}"
        if status in (401, 403):
            raise TagpipeError(f"{self.url} refused the request (HTTP {status}). Put a valid key in {KEY_VARIABLE}.")
        # llama.cpp answers 500 to a text that is longer than its batch.
        if status in (413, 422) or (status in (400, 500) and _TOO_LARGE.search(body)):
            raise _TooLarge(cause)
        if status not in _TRANSIENT:
            raise TagpipeError(f"{self.url} answered {cause}. Check --endpoint and --model.")
        return cause

    def _vectors(self, reply: httpx.Response, count: int) -> np.ndarray:
        try:
            items: list[Any] = sorted(reply.json()["data"], key=lambda item: item["index"])
            vectors = np.array([item["embedding"] for item in items], np.float32)
            if [item["index"] for item in items] != list(range(count)) or vectors.ndim != 2:
                raise ValueError(f"{len(items)} items for {count} texts")
        except (ValueError, KeyError, TypeError) as error:
            raise TagpipeError(
                f"{self.url} did not send one vector for each text ({first_line(error)}). Check that it is an "
                "OpenAI-compatible embeddings server, with pooling turned on."
            ) from None
        return vectors
