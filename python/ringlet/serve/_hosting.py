"""Runs the application: on uvicorn, or as replicas under Ray Serve."""

import os
import signal
import socket
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import uvicorn
from starlette.applications import Starlette

from ringlet._errors import InvalidInput
from ringlet.serve._application import application
from ringlet.serve._limits import PATIENCE, Limits


def listen(host: str, port: int) -> tuple[socket.socket, str]:
    """Give a listening socket, and its URL."""
    if not host:  # To a socket it would mean every address.
        raise InvalidInput("the host is empty")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, TypeError, UnicodeError) as error:
        raise InvalidInput(f"cannot listen on port {port} of {host!r}: {error}") from None
    # Each connection inherits these. The second ends one whose client has stopped reading.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 1000 * PATIENCE)
    return listener, f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"


def server_of(app: Starlette) -> uvicorn.Server:
    settings = uvicorn.Config(
        app, lifespan="on", ws="none", log_level="warning", access_log=False, proxy_headers=False
    )
    return uvicorn.Server(settings)


def run(
    app: Starlette,
    host: str = "127.0.0.1",
    port: int = 8000,
    on_listening: Callable[[str], object] | None = None,
) -> None:
    """Serve until SIGTERM or SIGINT, and return once the accepted requests have been answered.

    `on_listening` is given the URL, which shows the port that was chosen for `port=0`.
    """
    listener, url = listen(host, port)
    server = server_of(app)
    # uvicorn raises the signal again after it has drained, which would make a failure of that.
    is_main = threading.current_thread() is threading.main_thread()
    stops = (signal.SIGTERM, signal.SIGINT) if is_main else ()
    earlier = {number: signal.signal(number, server.handle_exit) for number in stops}
    try:
        if on_listening:
            on_listening(url)
        server.run([listener])
    finally:
        listener.close()
        for number, handler in earlier.items():
            signal.signal(number, handler)


def deployment(
    *models: str | os.PathLike[str],
    replicas: int = 1,
    threads: int = 1,
    limits: Limits = Limits(),  # noqa: B008  It is frozen.
    ray_actor_options: dict[str, Any] | None = None,
    **settings: Any,
) -> Any:
    """Return the application as one for `ray.serve.run`, with so many replicas.

    Each loads the models for itself, and reserves `threads` cores. `settings` are those of
    `application`. Several replicas keep no sequences, since a request may reach any of them.
    """
    from ray import serve

    sources = [os.path.abspath(each) if os.path.exists(each) else each for each in models]
    limits = replace(limits, max_sequences=0) if replicas > 1 else limits

    def build() -> Starlette:
        return application(*sources, limits=limits, threads=threads, **settings)

    return serve.deployment(
        serve.ingress(build)(),
        name="ringlet",
        num_replicas=replicas,
        max_ongoing_requests=limits.max_queue,
        max_queued_requests=limits.max_queue,
        ray_actor_options={"num_cpus": threads} | (ray_actor_options or {}),
    ).bind()
