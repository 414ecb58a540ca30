import json
import signal
import subprocess
import sys

import httpx
import pytest


def as_in_a_terminal():
    """Under nohup or in a background job, the tests inherit signals that are ignored."""
    for number in (signal.SIGHUP, signal.SIGINT):
        signal.signal(number, signal.SIG_DFL)


class Server:
    """`tagpipe review`, as a process of its own."""

    def __init__(self, project, stderr=None):
        command = [sys.executable, "-m", "tagpipe", "review", str(project), "--no-browser", "--json"]
        self.process = subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=stderr, text=True, preexec_fn=as_in_a_terminal
        )
        self.url = json.loads(self.process.stdout.readline())["url"]
        self.origin, _, self.token = self.url.partition("/?token=")
        self.client = httpx.Client(base_url=self.origin, trust_env=False, timeout=120)

    def post(self, name, /, **body):
        return self.client.post(f"/api/{name}", params={"token": self.token}, json=body)

    def ask(self, name, /, **body):
        response = self.post(name, **body)
        assert response.status_code == 200, response.text
        return response.json()

    def stop(self, how=signal.SIGINT):
        self.process.send_signal(how)
        self.process.stdout.close()
        self.client.close()
        return self.process.wait(120)


@pytest.fixture
def review():
    servers = []

    def start(project, stderr=None):
        servers.append(Server(project, stderr))
        return servers[-1]

    yield start
    for server in servers:
        server.stop(signal.SIGKILL)
