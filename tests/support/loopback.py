"""Small HTTP servers on this machine, which stand in for a service."""

import selectors
import socket
import threading
from contextlib import contextmanager
from http.server import ThreadingHTTPServer


@contextmanager
def running(server):
    """Serve during the block, and then close the server."""
    with server, accepting(server):
        yield server


@contextmanager
def accepting(server):
    """Take the server's requests on a thread during the block."""
    stop, stopped = socket.socketpair()
    thread = threading.Thread(target=_serve, args=(server, stopped), daemon=True)
    with stopped:
        thread.start()
        try:
            yield
        finally:
            stop.close()
            thread.join()


def _serve(server, stopped):
    """Take requests until `stopped` can be read. `serve_forever` would poll for its end."""
    with selectors.DefaultSelector() as selector:
        selector.register(server, selectors.EVENT_READ)
        selector.register(stopped, selectors.EVENT_READ)
        while all(key.fileobj is server for key, _ in selector.select()):
            server.handle_request()


def serving(handler):
    return running(ThreadingHTTPServer(("127.0.0.1", 0), handler))
