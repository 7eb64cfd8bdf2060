"""A server on a thread of the test's own process, and plain ways to talk to it."""

import contextlib
import json
import threading
import time
from http.client import HTTPConnection

from ringlet.serve import application
from ringlet.serve._hosting import listen, server_of


class Client:
    def __init__(self, port, key=None):
        self.port = port
        self.key = key

    @property
    def headers(self):
        """A new dict each time, since Triton's client adds to the one that it is given."""
        return {"Authorization": f"Bearer {self.key}"} if self.key else {}

    def send(self, path, body=None, headers=()):
        """Give the connection, without waiting for its answer."""
        connection = HTTPConnection("127.0.0.1", self.port, timeout=120)
        text = json.dumps(body) if isinstance(body, dict) else body
        connection.request(
            "GET" if body is None else "POST", path, text, self.headers | dict(headers)
        )
        return connection

    def ask(self, path, body=None, headers=()):
        return answer_on(self.send(path, body, headers))

    def metric(self, series):
        with contextlib.closing(self.send("/metrics")) as connection:
            lines = connection.getresponse().read().decode().splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(series))

    def wait_for(self, series, value):
        wait_until(lambda: self.metric(series) == value)


def answer_on(connection):
    """The status, and the JSON."""
    with contextlib.closing(connection):
        response = connection.getresponse()
        return response.status, json.loads(response.read())


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@contextlib.contextmanager
def serving(*models, **settings):
    server = server_of(application(*models, threads=1, **settings))
    listener, _ = listen("127.0.0.1", 0)
    client = Client(listener.getsockname()[1], settings.get("api_key"))
    thread = threading.Thread(target=server.run, args=[[listener]])
    thread.start()
    try:
        yield client
    finally:
        server.should_exit = True
        thread.join()


@contextlib.contextmanager
def held(owner, name):
    """Have each call of a method wait until the context ends. Gives the calls' arguments."""
    method, gate, calls = getattr(owner, name), threading.Event(), []

    def waiting(self, *arguments, **settings):
        calls.append(arguments)
        gate.wait()
        return method(self, *arguments, **settings)

    setattr(owner, name, waiting)
    try:
        yield calls
    finally:
        setattr(owner, name, method)
        gate.set()
