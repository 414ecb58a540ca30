"""`review`."""

import secrets
import socket
import sys
import threading
import webbrowser
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import uvicorn

from tagpipe.api.project import Project
from tagpipe.labelling.label_log import LOG
from tagpipe.runtime.arguments import as_path, checks_arguments
from tagpipe.runtime.errors import TagpipeError
from tagpipe.web.app import make_app
from tagpipe.web.session import Session

SWITCH_INTERVAL = 0.0005  # seconds for which a refit may hold the interpreter, each time that a request needs it


@checks_arguments()
def review(
    project: str | Path,
    *,
    port: int = 0,
    browser: bool = True,
    device: str = "auto",
    on_ready: Callable[[str], None] = print,
) -> None:
    """Serve a project's labelling page on the loopback address until it is interrupted, and then write its files.

    Args:
        project: The folder that `label` wrote.
        port: By default, a free one.
        browser: Whether to open the page in the default browser.
        device: For encoding the names of new classes. By default, the best one present.
        on_ready: Called with the page's address, which holds its token.

    Example:
        >>> tagpipe.review("project", port=8765, browser=False)  # doctest: +SKIP
    """
    folder = as_path(project, "project")
    if not (folder / LOG).is_file():
        raise TagpipeError(f"{folder} is not a project. Make it one with `tagpipe label DATA --out {folder}`.")
    with Project(folder, device=device) as opened, _listener(port) as listener:
        opened.read_files()
        token, interval = secrets.token_urlsafe(24), sys.getswitchinterval()
        config = uvicorn.Config(make_app(Session(opened), token), log_level="warning", ws="none", proxy_headers=False)
        on_ready(address := f"http://127.0.0.1:{listener.getsockname()[1]}/?token={token}")
        if browser:
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
        sys.setswitchinterval(SWITCH_INTERVAL)
        try:
            with suppress(KeyboardInterrupt):
                uvicorn.Server(config).run([listener])
        finally:
            sys.setswitchinterval(interval)


def _listener(port: int) -> socket.socket:
    """Listen at once, so that the address works as soon as it is printed."""
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except (OSError, OverflowError, TypeError) as error:
        raise TagpipeError(f"Cannot listen on port {port}: {error}. Choose another --port, or leave it out.") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each response waits 40 ms for its body
    return listener
