"""`review`."""

import os
import secrets
import signal
import socket
import sys
import threading
import webbrowser
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, contextmanager
from pathlib import Path

import uvicorn

from tagpipe.labelling.label_log import LOG
from tagpipe.labelling.project import Project
from tagpipe.labelling.web.app import make_app
from tagpipe.labelling.web.session import Session
from tagpipe.runtime.arguments import as_path, checks_arguments
from tagpipe.runtime.errors import TagpipeError

SWITCH_INTERVAL = 0.0005  # seconds for which a refit may hold the interpreter, each time that a request needs it
SIGNAL_INTERVAL = 0.2  # seconds; on Windows a wait without an end takes no signal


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

    In a notebook, the cell runs until you interrupt the kernel.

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
    with _stop_signals() as stops, Project(folder, device=device) as opened, _listener(port) as listener:
        opened.read_files()
        token = secrets.token_urlsafe(24)
        session = Session(opened)
        config = uvicorn.Config(make_app(session, token), log_level="warning", ws="none", proxy_headers=False)
        server = uvicorn.Server(config)
        address = f"http://127.0.0.1:{listener.getsockname()[1]}/?token={token}"
        # In a thread of its own, the server needs no event loop of the caller's, and leaves the signals to us.
        with ThreadPoolExecutor(1, "server") as pool:
            serving = pool.submit(_serve, server, listener, session)
            try:
                on_ready(address)
                if browser:
                    threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
                while not (stops or serving.done()):
                    wait([serving], SIGNAL_INTERVAL)
            finally:
                server.should_exit = True
        serving.result()


def _serve(server: uvicorn.Server, listener: socket.socket, session: Session) -> None:
    interval = sys.getswitchinterval()
    with closing(session):
        sys.setswitchinterval(SWITCH_INTERVAL)
        try:
            server.run([listener])
        finally:
            sys.setswitchinterval(interval)


@contextmanager
def _stop_signals() -> Iterator[list[int]]:
    """Collect Ctrl+C, `kill` and a terminal's closing, so that none of them cuts the writing of the files short.

    Ctrl+C only ends the block. The others take their usual course after it.
    """
    numbers = [signal.SIGINT, signal.SIGTERM]
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:  # `nohup` changes it
        numbers.append(signal.SIGHUP)
    if threading.current_thread() is not threading.main_thread():
        numbers = []
    stops: list[int] = []

    def stop(caught: int, _: object) -> None:
        if signal.Signals(caught).name == "SIGHUP":  # a message to the closed terminal would fail
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        stops.append(caught)

    handlers = {number: signal.signal(number, stop) for number in numbers}
    try:
        yield stops
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    for caught in set(stops) - {signal.SIGINT}:
        signal.raise_signal(caught)


def _listener(port: int) -> socket.socket:
    """Listen at once, so that the address works as soon as it is printed."""
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except (OSError, OverflowError, TypeError) as error:
        raise TagpipeError(f"Cannot listen on port {port}: {error}. Choose another --port, or leave it out.") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each response waits 40 ms for its body
    return listener
