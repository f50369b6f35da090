"""The toy server or the chat server, behind a number of slots, so that its plateau is known.

A request of a throughput pass holds a slot for `seconds`. Habits are `name=value` arguments.
"""

import glob
import io
import os
import re
import sys
import threading
import time
from http.server import ThreadingHTTPServer
from importlib.machinery import SourceFileLoader

HABITS = dict(argument.partition("=")[::2] for argument in sys.argv[1:])
UNDER_LOAD = re.compile(rb'"[0-9a-f]{10} ')


def slotted(handler, habits):
    slots, waiting = threading.Semaphore(int(habits["slots"])), set()

    class Slotted(handler):
        def do_POST(self):  # noqa: N802
            connection = self.rfile
            body = connection.read(int(self.headers["Content-Length"]))
            if UNDER_LOAD.search(body):
                waiting.add(self)
                crowd = len(waiting)
                if crowd > int(habits.get("dies_over", 10**6)):
                    os._exit(1)
                if crowd > int(habits.get("hangs_over", 10**6)):
                    time.sleep(600)
                if crowd > int(habits.get("rejects_over", 10**6)):
                    waiting.remove(self)
                    self.send_response(503)
                    self.send_header("Content-Length", "0")
                    return self.end_headers()
                with slots:
                    time.sleep(float(habits["seconds"]))
                waiting.remove(self)
            self.rfile = io.BytesIO(body)
            try:
                return super().do_POST()
            finally:
                self.rfile = connection

    return Slotted


class Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, port, handler, habits):
        super().__init__(("127.0.0.1", port), slotted(handler, habits))
        self.habits, self.answers = habits, {}


if __name__ == "__main__":
    CARDS = [os.open(card, os.O_RDONLY) for card in glob.glob("/dev/nvidia[0-9]*")]
    # Under this name, it does not begin to serve by itself.
    inner = SourceFileLoader("tests.inner", "/code/inner.py").load_module()
    Server(8000, inner.Handler, HABITS).serve_forever()
