"""The batch operators' names and parameters."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from asyncreader import ConfigError, ops
from asyncreader.config import Section, Unsupported, build_operators

from .._shared.mixes import CutmixOperator, FmixOperator, MixupOperator
from .._shared.read import build_all, typed
from .._shared.upstream import Upstream, UpstreamMix


class MixBuilder:
    """The 2020 dialect (`legacy`) gives pairs of labels, and the current one soft targets."""

    def __init__(
        self,
        *,
        legacy: bool,
        classes: int | None,
        channels_last: bool = False,
        upstream: Upstream | None = None,
    ) -> None:
        self._legacy, self._upstream = legacy, upstream
        self._shared = {} if classes is None else {"class_num": classes}
        self._channels_last = channels_last
        hidden = ["class_num"] if legacy else []
        self.table: dict[str, Callable[..., Any]] = {
            "MixupOperator": typed(self._mixup, hidden),
            "CutmixOperator": typed(self._cutmix, hidden),
            "FmixOperator": typed(self._fmix, hidden),
        }
        if not legacy:
            self.table["OpSampler"] = self._sampler

    def build(self, entries: Iterable[Section]) -> list[Any]:
        def build(entry: Section) -> list[Any]:
            if self._upstream is None:
                return build_operators([entry], self.table, shared=self._shared)
            return self._upstream.operators(entry, self.table, UpstreamMix, self._shared)

        return build_all(entries, build)

    def _options(self, class_num: int | None) -> dict[str, Any]:
        if class_num is None and not self._legacy:
            raise ConfigError("mixing needs the number of classes. Set Arch.class_num.")
        return {"num_classes": class_num, "channels_last": self._channels_last}

    def _mixup(self, alpha: float | None = None, class_num: int | None = None) -> Any:
        default = 0.2 if self._legacy else 1
        return MixupOperator(default if alpha is None else alpha, **self._options(class_num))

    def _cutmix(self, alpha: float = 0.2, class_num: int | None = None) -> Any:
        return CutmixOperator(alpha, **self._options(class_num))

    def _fmix(
        self,
        alpha: float = 1,
        decay_power: float = 3,
        max_soft: float = 0,
        reformulate: bool = False,
        class_num: int | None = None,
    ) -> Any:
        if max_soft:
            raise Unsupported("a max_soft other than 0 is not supported.")
        options = self._options(class_num)
        return FmixOperator(alpha, decay_power=decay_power, reformulate=reformulate, **options)

    def _sampler(self, class_num: int | None = None, **choices: Any) -> Any:
        inner = MixBuilder(legacy=False, classes=class_num, channels_last=self._channels_last)
        operators, chances = [], []
        for name in choices:
            given = Section(choices).section(name, required=False)
            parameters = {key: value for key, value in given.items() if key != "prob"}
            for operator in inner.build([Section({**parameters, "name": name}, path=name)]):
                operators.append(operator)
                chances.append(given.number("prob", 0, minimum=0))
        if round(sum(chances), 9) > 1:
            raise ConfigError(f"the values of prob add up to {sum(chances):g}, which is above 1.")
        return ops.OneOf(operators, p=chances) if operators else None
