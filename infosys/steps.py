"""Long computations as generators, so that a single thread can interleave them."""

from collections.abc import Generator

# A computation that yields every few milliseconds and returns its result.
type Steps[T] = Generator[None, None, T]


class Task[T]:
    """Drives `steps` and keeps the outcome. Several callers may share a task, and any of them may advance it."""

    __slots__ = ("_error", "_result", "_steps", "is_done")
    _result: T

    def __init__(self, steps: Steps[T]) -> None:
        self._steps = steps
        self._error: Exception | None = None
        self.is_done = False

    def advance(self) -> bool:
        """Run one step and return whether the task is done. If a step raises, this and every later call raise too."""
        if self._error is not None:
            raise self._error
        if self.is_done:
            return True
        try:
            next(self._steps)
        except StopIteration as stop:
            self._result = stop.value
            self.is_done = True
        except Exception as error:
            self._error = error
            self.is_done = True
            raise
        return self.is_done

    @property
    def result(self) -> T:
        """The return value of a task that is done. Raises the exception of a task that failed."""
        if self._error is not None:
            raise self._error
        return self._result

    def run(self) -> T:
        """Run all remaining steps and return the result."""
        while not self.advance():
            pass
        return self._result
