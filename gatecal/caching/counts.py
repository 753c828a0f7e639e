"""What a cache does is counted in memory, and written to the gate's log every second."""

import threading
import time
from collections import Counter

from gatecal.serving.request_log import RequestLog, Writer


class Counts:
    """The names are the fields of `Savings`."""

    def __init__(self) -> None:
        self.writer: Writer | None = None
        self.total = Counter[str]()  # of this process
        self._unwritten = Counter[str]()
        self._lock = threading.Lock()

    def add(self, **counts: int) -> None:
        with self._lock:
            self.total.update(counts)
            self._unwritten.update(counts)

    def write(self, log: RequestLog) -> Writer:
        with self._lock:
            self.writer = self.writer or Writer(log)
            if counts := +self._unwritten:
                self.writer.add({"at": time.time(), "counts": dict(counts)})
            self._unwritten.clear()
        self.writer.write()
        return self.writer
