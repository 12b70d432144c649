"""Stands in for the page: sends the controller its messages, and polls as the page does."""

import base64
import gzip
import itertools
import json
import re
import threading
import time

import fusescope as fs


def state_of(html):
    """What a saved page carries, with later launches still as their patches."""
    packed = json.loads(re.search(r'id="state"[^>]*>(.*?)</script>', html, re.DOTALL)[1])
    return json.loads(gzip.decompress(base64.b64decode(packed))) if type(packed) is str else packed


class Page:
    """`senders` gathers every thread that the widget sent anything from."""

    def __init__(self, program):
        """Takes a Program, or an explorer."""
        self.widget = fs.explore(program) if isinstance(program, fs.Program) else program
        self.senders, self._answers, self._ids = set(), {}, itertools.count()
        self.widget._send = self._hear

    def _hear(self, message, buffers=None):
        self.senders.add(threading.current_thread())
        json.dumps(message, allow_nan=False)
        content = message.get("content", {})
        if "answer" in content:
            self._answers[content["id"]] = buffers[0] if buffers else content["answer"]

    def _send(self, action, **details):
        message = {"id": next(self._ids), "revision": self.widget._state["revision"]}
        self.widget._handle_custom_msg(message | {"action": action} | details, [])
        return message["id"]

    def _poll_until(self, condition):
        deadline = time.monotonic() + 120
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.01)
            self._send("poll")

    def ask(self, action, **details):
        sent = self._send(action, **details)
        self._poll_until(lambda: sent in self._answers)
        return self._answers[sent]

    def finished(self, job):
        self._poll_until(lambda: self.widget._jobs["jobs"][job]["status"] != "running")
        return self.widget._jobs["jobs"][job]

    def run(self, job):
        self.ask("start", job=job)
        return self.finished(job)

    def edit(self, change, **details):
        """Compiles the first kernel with `change` made to its text."""
        kernel = self.widget.program.kernels[0]
        details |= {"grid": str(kernel.grid), "block": str(kernel.block)}
        return self.ask("edit", kernel=kernel.name, source=change(kernel.source), **details)
