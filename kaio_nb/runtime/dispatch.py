"""The one way from a call to a launch, for direct calls, cells, tuned kernels and `ops`.

Planning a launch takes many times as long as making it. So each is cached under its dispatch key:
its options, and the form that `adapters` gives each argument.
"""

from __future__ import annotations

import sys
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from numbers import Number
from typing import Any, cast

from kaio_nb.arrays.adapters import ADAPTERS, stream_handle
from kaio_nb.backends.devices import environment_backend
from kaio_nb.frontends.protocol import Definition, Module
from kaio_nb.runtime import arguments
from kaio_nb.runtime.cached_launch import CachedLaunch, cache_launch
from kaio_nb.runtime.call import Call, plan
from kaio_nb.runtime.specialiser import Specialiser
from kaio_nb.support import context
from kaio_nb.support.bounded_cache import BoundedCache
from kaio_nb.support.context import Interceptor, current, root

Options = tuple[Any, Any, str | None, Any, bool]  # grid, block, backend, shared bytes, checked
_Launches = BoundedCache[Hashable, tuple[CachedLaunch, ...]]
_MAX_KEYS = 256
_MAX_VARIANTS = 64  # of one key: they differ in their numbers, or in how arrays overlap


class Dispatcher(Specialiser):
    """`is_new` until a notebook has had its chance to check the first launch.

    Unless `watched` is None, each new grid, shape or value of those integers is planned, so that
    the notebook sees it too.
    """

    def __init__(
        self,
        module: Module,
        definition: Definition,
        constants: Mapping[str, object],
        is_library: bool = False,
    ) -> None:
        super().__init__(module, definition, constants, is_library)
        self.is_new = not is_library
        self.watched: Sequence[str] | None = None
        self._launches: _Launches = BoundedCache(_MAX_KEYS)
        self._families: _Launches = BoundedCache(_MAX_KEYS)
        self._last_widened: Hashable = None

    def forget(self) -> None:
        super().forget()
        self.forget_launches()

    def forget_launches(self) -> None:
        self._launches.clear()
        self._families.clear()

    def dispatch(self, options: Options, stream: Any, /, *args: object, **kwargs: object) -> None:
        """Every step before the first `return` shows in the time of a launch."""
        if stream is not None:
            stream = stream_handle(stream)
        here = current()
        hook = here.capture if self.is_library else here.interceptor
        given = (*args, *kwargs.values()) if kwargs else args
        described: list[Any] = []
        try:
            for argument in given:
                described += ADAPTERS[type(argument)](argument)
            forms, values = described[::2], described[1::2]
            names = tuple(kwargs) if kwargs else None
            key = (
                options,
                here.backend,
                environment_backend(),
                hook and hook.scope,
                names,
                tuple(forms),
            )
            try:
                variants = self._launches.get(key)
            except TypeError:
                key = (tuple(map(_hashable, options)), *key[1:])
                variants = self._launches.get(key)
        except Exception:
            variants = key = None
        cached: CachedLaunch | None
        for cached in variants or ():
            if cached.fits(values):
                break
        else:
            cached = self._widened(key, forms, values) if key else None
        if cached:
            journal = root.journal
            if journal is None or self.is_library or journal.repeats(cached, given, values):
                try:
                    if hook is None:
                        return cached.launch(given, values, stream)
                    if hook.relaunch(cached, given, values, stream):
                        return None
                except BaseException as error:
                    if journal and hook is None:
                        journal.fail()
                    if not self.is_library:
                        context.explain(
                            error, partial(plan, self, self.match(args, kwargs), *options)
                        )
                    raise
            key = None  # it is cached already
        call = plan(self, self.match(args, kwargs), *options)
        ran = self._run(call if stream is None else replace(call, stream=stream), hook)
        if key and ran and _is_plain(key[0]):
            self._remember(key, ran, _names(ran, args, kwargs), forms, values)
        return None

    def _run(self, call: Call, hook: Interceptor | None) -> Call | None:
        kernel = cast(Dispatcher, call.kernel)  # this one, or a variant of it
        if hook is not None:
            self.is_new = kernel.is_new = False
            ran: Call | None = hook.launch(call)
            return ran
        if not self.is_library and current().checks_launches and (notebook := context.notebook()):
            call = notebook.admit(call)
        self.is_new = kernel.is_new = False
        if journal := None if self.is_library else context.journal():
            journal.launch(call)
        try:
            notes = call.run(wait=False).notes
        except BaseException as error:
            if journal:
                journal.fail()
                context.explain(error, lambda: call)
            raise
        for note in notes:
            print(f"{self.name}: {note}", file=sys.stderr)
        return call

    def _widened(self, key: Any, forms: Sequence[Any], values: list[Any]) -> CachedLaunch | None:
        """A launch that differs only in sizes for which the same code was proved right."""
        for known in self._families.get(_family(key, forms), ()) if self._families else ():
            if (cached := known.widened(key[0][0], forms)) and cached.fits(values):
                # Sizes that are used once should not crowd out the rest.
                if key == self._last_widened and _is_plain(key[0]):
                    _add(self._launches, key, cached)
                self._last_widened = key
                return cached
        return None

    def _remember(
        self, key: Any, call: Call, names: list[str] | None, forms: list[Any], values: list[Any]
    ) -> None:
        if names is not None and (
            cached := cache_launch(call, names, forms, values, self.watched or ())
        ):
            _add(self._launches, key, cached)
            if cached.is_widened and self.watched is None:
                _add(self._families, _family(key, forms), cached)


def _add(launches: _Launches, key: Hashable, cached: CachedLaunch) -> None:
    others = (other for other in launches.get(key, ()) if other.is_current())
    launches[key] = (cached, *others)[:_MAX_VARIANTS]


def _hashable(option: Any) -> Any:
    return tuple(option) if isinstance(option, list) else option


def _is_plain(option: Any) -> bool:
    """Not a tensor, say, which hashes as before when its number has changed."""
    if isinstance(option, tuple):
        return all(map(_is_plain, option))
    return option is None or isinstance(option, (Number, str))


def _family(key: tuple[Any, ...], forms: Sequence[Any]) -> Hashable:
    """The key without the grid and the arrays' first extents."""
    rest = [(len(f[0]), f[0][1:], f[1:]) if type(f) is tuple else f for f in forms]
    return key[0][1:], key[0][0] is None, key[1:5], *rest


def _names(call: Call, args: Sequence[object], kwargs: Mapping[str, object]) -> list[str] | None:
    """The parameter that each argument filled. None if one was respelt, or filled two."""
    kernel = call.kernel
    names = arguments.positional(kernel.parameters, kernel.constants, len(args))[: len(args)]
    pairs = [*zip(names, args, strict=False), *kwargs.items()]
    is_direct = all(name in call.arguments and call.arguments[name] is arg for name, arg in pairs)
    return [*names, *kwargs] if is_direct else None
