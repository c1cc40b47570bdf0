"""Small HTTP servers on this machine, which stand in for a service."""

import threading
from contextlib import contextmanager
from http.server import ThreadingHTTPServer


@contextmanager
def running(server):
    with server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def serving(handler):
    return running(ThreadingHTTPServer(("127.0.0.1", 0), handler))
