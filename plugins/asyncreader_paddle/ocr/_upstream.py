"""PaddleOCR's own operators among ours. Both kinds take and give the same dict."""

from __future__ import annotations

from typing import Any

from asyncreader import Context

from .._shared.operators import KeepKeys, Sample
from .._shared.upstream import Adapter, Chain, Project

PADDLEOCR = Project(
    "PaddleOCR",
    "ppocr.data",
    {"operator": ".imaug", "collate function": ".collate_fn", "data set": "", "sampler": ""},
    lenient=True,
)


class SampleFunction(Adapter):
    @property
    def ext_data_num(self) -> Any:
        return self.part.made.ext_data_num  # Where the part lacks it, so does this.

    def __call__(self, sample: Sample, ctx: Context) -> Any:
        result = self.part.run({"epoch": ctx.settings.get("epoch", 0), **sample}, ctx)
        return ctx.reject(f"{self!r} gave None") if result is None else result


class EntryChain(Chain):
    """One entry of `transforms`. PaddleOCR's data sets count and slice their entries."""

    def __init__(self, operators: list[Any]) -> None:
        super().__init__(operators)
        self._keys = next((op.keys for op in operators if isinstance(op, KeepKeys)), None)
        for op in operators:
            if hasattr(op, "ext_data_num"):
                self.ext_data_num = op.ext_data_num

    def __call__(self, sample: Sample) -> Any:
        result = super().__call__(sample)
        return [result[key] for key in self._keys] if result and self._keys else result
