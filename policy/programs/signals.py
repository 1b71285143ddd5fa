"""A program's signal handlers wait while ortpolicy builds a session, as they do while ONNX Runtime does.

Otherwise a handler's exception, such as a `TimeoutError`, could be taken for the failure of a plan or a file,
and a handler that builds a session could meet a module that is half imported.
"""

from __future__ import annotations

import ctypes
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from types import FrameType

Handler = Callable[[int, FrameType | None], object]

_ACTION_BYTES = 256  # No system's `struct sigaction` is larger.


@contextmanager
def handlers_deferred() -> Iterator[None]:
    """Run after the block the handlers whose signals came during it. A `KeyboardInterrupt` does not wait."""
    handlers: dict[int, Handler] = {}
    came: dict[int, FrameType | None] = {}
    waiting_in: int | None = os.getpid()  # Another thread may fork meanwhile, and its child must not wait.

    def defer(number: int, frame: FrameType | None) -> None:
        if waiting_in == os.getpid():
            came[number] = frame
        else:
            handlers[number](number, frame)

    try:
        with suppress(ValueError):  # Only the main thread sets handlers, and only it runs them.
            for number in range(1, signal.NSIG):
                if callable(own := signal.getsignal(number)) and own is not signal.default_int_handler:
                    handlers[number] = own
                    _set_handler(number, defer)
        yield
    finally:
        with ExitStack() as afterwards:  # Each step is taken, even if a handler raises.
            waiting_in = None
            while came:
                number, frame = came.popitem()
                afterwards.callback(handlers[number], number, frame)
            for number, handler in handlers.items():
                if signal.getsignal(number) is defer:
                    afterwards.callback(_set_handler, number, handler)


if sys.platform == "win32":
    _set_handler = signal.signal
else:

    def _set_handler(number: int, handler: Handler) -> None:
        """Keep the system's own action, which `siginterrupt`, `faulthandler` or native code may have set."""
        sigaction, action = ctypes.CDLL(None).sigaction, ctypes.create_string_buffer(_ACTION_BYTES)
        sigaction(number, None, action)
        signal.signal(number, handler)
        sigaction(number, action, None)
