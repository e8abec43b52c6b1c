"""Lets every torch DataLoader of a process, whoever builds it, make its passes as ours does.

Nothing is imported early: a script may set variables that torch reads when it is imported.
"""

from __future__ import annotations

import functools
import importlib.abc
import importlib.util
import multiprocessing
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_MODULE = "torch.utils.data.dataloader"


def install() -> None:
    """From now on torch's DataLoader, and its subclasses, run on asyncreader's workers.

    The class stays the same, and gains no argument or method. Processes that `multiprocessing`
    starts from this one are served too.
    """
    # A new process gets a copy of these settings, and unpickling this one installs there.
    multiprocessing.current_process()._config["asyncreader"] = _InChildren()  # type: ignore[attr-defined]
    if hasattr(module := sys.modules.get(_MODULE), "DataLoader"):
        _patch(module)
    elif _on_import not in sys.meta_path:
        sys.meta_path.insert(0, _on_import)


class _InChildren:
    def __reduce__(self) -> tuple[Any, ...]:
        return _installed, ()


def _installed() -> _InChildren:
    install()
    return _InChildren()


def _patch(module: Any) -> None:
    kind = module.DataLoader
    if kind._get_iterator is _get_iterator:
        return
    torchs_iter = kind.__iter__

    @functools.wraps(torchs_iter)
    def iterate(loader: Any) -> Any:
        is_ours = type(loader)._get_iterator is _get_iterator
        return loader._get_iterator() if is_ours else torchs_iter(loader)

    kind._get_iterator, kind.__iter__ = _get_iterator, iterate


def _get_iterator(loader: Any) -> Any:
    from ._arguments import AddedArguments, LoaderArguments
    from ._dataset_reader import DatasetReader
    from ._iterator import LoaderIterator

    if "_asyncreader" not in vars(loader):
        vars(loader)["_asyncreader"] = DatasetReader()
    return LoaderIterator(loader._asyncreader, LoaderArguments(loader, AddedArguments()))


class _PatchOnImport(importlib.abc.MetaPathFinder):
    def find_spec(self, fullname: str, *_: Any, **__: Any) -> ModuleSpec | None:
        if fullname != _MODULE:
            return None
        sys.meta_path.remove(self)
        spec = importlib.util.find_spec(fullname)
        if spec is not None and spec.loader is not None:
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_and_patch(module: ModuleType) -> None:
                del loader.exec_module
                execute(module)
                _patch(module)

            loader.exec_module = execute_and_patch
        return spec


_on_import = _PatchOnImport()
