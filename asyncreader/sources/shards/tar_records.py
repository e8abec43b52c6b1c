"""A tar archive's members as records, in the WebDataset convention."""

from __future__ import annotations

import collections
import itertools
import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ...base.errors import SampleError
from ...data.context import Sample
from .._protocol import Refusal, Unparsed
from ..streams.records import RecordBlock, RecordFormat, checksum
from ..streams.slices import RecordPlace
from .tar import Archive, TarMember

# How much of a shard's start is looked at to learn whether its samples have labels.
_FIRST_SAMPLES, _FIRST_BYTES = 8, 1 << 26
_SMALLEST_SAMPLE_LIMIT = 1 << 28
_MEMBER_OVERHEAD_BYTES = 512  # So that empty members count towards the limit.
_METADATA = re.compile(r"__[^/]*__(?:/|$)")
_BLOCK_RECORDS, _BLOCK_BYTES = 64, 1 << 21  # A block costs as much as reading a photo.
_FIRST_BLOCK_BYTES = 1 << 18  # They double from here, so that a slow download's first come soon.


def _whole_number(raw: bytes) -> int:
    return int(raw.decode("utf-8-sig"))


def _text(raw: bytes) -> str:
    return raw.decode("utf-8-sig")


_PARSERS: dict[str, tuple[str, Callable[[bytes], Any]]] = {
    "cls": ("a whole number", _whole_number),
    "json": ("JSON", json.loads),
    "txt": ("UTF-8 text", _text),
}


class TarLayout(NamedTuple):
    """What `TarShards` was told about its samples. `required` is None if it is to be learnt."""

    data: Sequence[str]
    required: Sequence[str] | None
    max_member_bytes: int
    optional: Sequence[str] = ()


@dataclass(slots=True)
class _MemberGroup:
    """Neighbouring members that share a key, by their extensions."""

    key: str
    offset: int
    members: dict[str, bytes] = field(default_factory=dict)
    data: str | None = None  # The extension that becomes "data".
    size: int = 0
    check: int = 0
    problem: str | None = None


@dataclass
class _TarSample(RecordFormat):
    """A content is a group. A bad one has "data" that fails when it is read."""

    shard: str
    layout: TarLayout
    expected: frozenset[str]

    def name(self, number: int, content: _MemberGroup) -> str:
        return f"{self.shard}/{content.key}"

    def checksum(self, content: _MemberGroup) -> int:
        return checksum(content.key.encode(errors="replace"), content.check)

    def place(self, of_block: RecordPlace, number: int, content: _MemberGroup) -> RecordPlace:
        return of_block._replace(number=number, offset=content.offset)

    def parse(self, number: int, content: _MemberGroup) -> Sample:
        record: Sample = {"path": self.name(number, content)}
        where = f"record {number}, at byte {content.offset:,}: "
        if problem := content.problem or _lack(content, self.expected, self.layout):
            return record | {"data": Refusal(where + problem)}
        data = None
        value: Any
        for extension, value in content.members.items():
            if extension in _PARSERS:
                kind, parse = _PARSERS[extension]
                value = Unparsed(parse, value, f"{where}its .{extension} member is not {kind}")
            if extension == content.data:
                data = value
            else:
                record[_field(extension, content)] = value
        for extension in self.layout.optional:
            if extension not in content.members:
                record.setdefault(_field(extension, content), None)
        record["data"] = data
        return record


def read_blocks(
    archive: Archive, shard: str, layout: TarLayout, start: RecordPlace
) -> Iterator[RecordBlock]:
    """A place's note is whether the shard's samples were found to have a .cls member."""
    groups, labelled = _groups(archive, start.offset, layout), start.note
    if layout.required is None and labelled is None:
        labelled, groups = _learn(groups) if layout.data else (False, groups)
    expected = frozenset(layout.required or (["cls"] if labelled else []))
    format_ = _TarSample(shard, layout, expected.difference(layout.optional))
    number, damage, nbytes = start.number, None, _FIRST_BLOCK_BYTES
    while damage is None:
        run, damage = _some(groups, _BLOCK_RECORDS, nbytes)
        if not run:
            break
        yield RecordBlock(RecordPlace(number, run[0].offset, labelled, start.size), run, format_)
        number, nbytes = number + len(run), min(2 * nbytes, _BLOCK_BYTES)
    if damage is not None:
        raise damage


def _some(
    groups: Iterator[_MemberGroup], count: int, nbytes: int
) -> tuple[list[_MemberGroup], SampleError | None]:
    """The next few, and the damage that follows them. What came before it is delivered first."""
    run = []
    try:
        for group in itertools.islice(groups, count):
            run.append(group)
            if (nbytes := nbytes - group.size) < 0:
                break
    except SampleError as error:
        return run, error
    return run, None


def _groups(archive: Archive, offset: int, layout: TarLayout) -> Iterator[_MemberGroup]:
    group = None
    for member in archive.members(offset):
        name = member.name.removeprefix("./")
        folder, slash, base = name.rpartition("/")
        stem, _, extension = base.partition(".")
        if not member.damaged and (not (stem and extension) or _METADATA.match(name)):
            continue
        key = folder + slash + stem
        if group is None or group.key != key:
            if group is not None:
                yield _with_data(group, layout.data)
            group = _MemberGroup(key, member.offset)
        if group.problem is None:
            group.problem = _add(group, extension.lower(), member, archive, layout.max_member_bytes)
    if group is not None:
        yield _with_data(group, layout.data)


def _add(
    group: _MemberGroup, extension: str, member: TarMember, archive: Archive, limit: int
) -> str | None:
    """Reads the member into the group, or says what is wrong with it."""
    if member.damaged:
        return "the header of one of its members is damaged"
    if member.problem:
        return f"its .{extension} member {member.problem}"
    if member.size > limit:
        return (
            f"its .{extension} member has {member.size:,} bytes, and max_member_bytes is {limit:,}"
        )
    if extension in group.members:
        return f"it has two .{extension} members"
    group.size += member.size + len(extension) + _MEMBER_OVERHEAD_BYTES
    if group.size > (total := max(2 * limit, _SMALLEST_SAMPLE_LIMIT)):
        return f"its members have over {total:,} bytes in all. Raise max_member_bytes to allow more"
    group.members[extension] = raw = archive.read(member)
    group.check = checksum(raw, group.check)
    return None


def _with_data(group: _MemberGroup, extensions: Sequence[str]) -> _MemberGroup:
    for extension in extensions:
        name = "cls" if extension == "label" and "cls" in group.members else extension
        if name in group.members:
            group.data = name
            return group
    if extensions and group.problem is None:
        found = ", ".join(f".{extension}" for extension in list(group.members)[:8]) or "nothing"
        # All after a name's first dot is its extension, so 001.input.png is no .png member.
        near = [name for name in group.members if name.rpartition(".")[2] in extensions]
        way_out = (
            f"A name's extension begins at its first dot, so pass data={near[0]!r}"
            if near
            else "Name another with data=, and keep a sample's members together (tar --sort=name)"
        )
        group.problem = (
            f"it has no member ending in .{', .'.join(extensions)}, only {found}. {way_out}"
        )
    return group


def _field(extension: str, group: _MemberGroup) -> str:
    """A member keeps its dot if its extension is the name of one of the record's own fields."""
    if extension in ("path", "data") or (
        extension == "label" and "cls" in group.members.keys() - {group.data}
    ):
        return f".{extension}"
    return "label" if extension == "cls" else extension


def _learn(groups: Iterator[_MemberGroup]) -> tuple[bool, Iterator[_MemberGroup]]:
    """Whether most of the first samples have a label, and all the groups again."""
    run, damage = _some(groups, _FIRST_SAMPLES, _FIRST_BYTES)
    first = collections.deque(run)
    labels = [
        "cls" in group.members.keys() - {group.data} for group in first if group.problem is None
    ]

    def again() -> Iterator[_MemberGroup]:
        while first:
            yield first.popleft()
        if damage is not None:
            raise damage
        yield from groups

    return 2 * sum(labels) > len(labels), again()


def _lack(group: _MemberGroup, expected: frozenset[str], layout: TarLayout) -> str | None:
    if not (missing := expected.difference(group.members, layout.data)):
        return None
    lack = f"it has no .{min(missing)} member"
    if layout.required is not None:
        return lack
    return f"{lack}, as the shard's first samples have. If that is allowed, say so with required="
