"""Run a function on a thread that never holds up the exit, so Ctrl-C and a timeout end the program at once."""

import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class Task(Generic[T]):
    def __init__(self, work: Callable[[], T]) -> None:
        self._value: T
        self._error: Exception | None = None
        self._done = threading.Event()
        threading.Thread(target=self._run, args=(work,), daemon=True).start()

    def _run(self, work: Callable[[], T]) -> None:
        try:
            self._value = work()
        except Exception as error:
            self._error = error
        finally:
            self._done.set()

    def result(self, deadline: float | None = None) -> T:
        """What the function returned or raised. TimeoutError once `time.monotonic()` passes the deadline."""
        if not self._done.wait(None if deadline is None else max(0, deadline - time.monotonic())):
            raise TimeoutError
        if self._error:
            raise self._error
        return self._value
