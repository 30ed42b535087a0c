"""The `with` blocks that are open, and the setting that follows from them."""

import functools
import threading
import weakref
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from ..locks import fork_safe_lock
from ..tracebacks import without_our_frames
from . import routes
from . import setting as settings
from .report import Report, open_report
from .setting import Setting
from .untraced import untraced

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


class _Block:
    def __init__(self, scope: "Scope") -> None:
        self.scope = scope
        self.report: Report | None = None  # from when it opens
        self.exit: weakref.ref[Any] | None = None  # the `__exit__` that a statement holds for it


class _ThreadState(threading.local):
    upcoming: _Block | None = None


_installed = Setting()

_lock = fork_safe_lock()  # re-entrant, since the collector may close a generator's block
_open: dict[_Block, Setting] = {}  # in the order that they were opened
_thread = _ThreadState()


class _Exit:
    """This is an `__exit__` that closes its block even if a `KeyboardInterrupt` keeps it from
    running.

    One may land between any two of Python's instructions, so no `try` covers a block's ends. But
    a `with` statement fetches `__exit__` before it enters, and drops it however it leaves.
    """

    def __get__(self, scope: "Scope | None", owner: type) -> Callable[..., None]:
        if scope is None:
            return lambda scope, *exception: untraced(_exit, _Block(scope), *exception)
        return untraced(_watched_exit, scope)


class Scope:
    """This is a context manager and decorator. It can be used again, and inside itself."""

    def __init__(
        self, make_ready: Callable[[], Setting], check: Callable[[Report], None] | None = None
    ) -> None:
        """`check` gets the report of each block that ends without an exception."""
        self._make_ready, self._check = make_ready, check

    def __enter__(self) -> Report:
        return untraced(self._enter)

    __exit__ = _Exit()

    def _enter(self) -> Report:
        block, _thread.upcoming = _thread.upcoming, None
        if not (block and block.scope is self and block.exit and block.exit()):
            block = _Block(self)  # it is being entered by hand
        try:
            routes.flush()  # so that the new report has none of those calls
            setting, block.report = self._make_ready(), open_report()
            with _lock:
                _open[block] = setting
                _publish()
            return block.report
        except BaseException:
            _close(block)
            raise

    def __call__(self, function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
        @functools.wraps(function)
        def scoped(*args: Any, **kwargs: Any) -> _Result:
            try:
                with self:
                    return function(*args, **kwargs)
            except Exception as error:
                error.__traceback__ = without_our_frames(error.__traceback__)
                raise

        return scoped


def install(setting: Setting) -> None:
    global _installed
    with _lock:
        try:
            _installed = setting
        finally:
            _publish()


def _watched_exit(scope: Scope) -> Callable[..., None]:
    block = _thread.upcoming = _Block(scope)
    exit = functools.partial(untraced, _exit, block)
    block.exit = weakref.ref(exit, functools.partial(untraced, _close, block))
    return exit


def _exit(block: _Block, *exception: object) -> None:
    with _lock:
        if block.report is None:  # entered by hand
            block.exit = None
            block = next((each for each in reversed(_open) if each.scope is block.scope), block)
        _close(block)
    if block.scope._check and block.report is not None and not any(exception[:1]):
        block.scope._check(block.report)


def _close(block: _Block, *_: object) -> None:
    """Close a block. It may be interrupted anywhere, and called again."""
    if block.report is not None:
        with _lock:
            _open.pop(block, None)
            _publish()
        block.report._close()
    block.exit = None


def _publish() -> None:
    settings.current = next(reversed(_open.values()), _installed)
    routes.obey()
