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
from .._protocol import Refusal
from .open_shard import Entry, Place, checksum
from .tar import Archive, Member

# How much of a shard's start is looked at to learn whether its samples have labels.
_FIRST_SAMPLES, _FIRST_BYTES = 8, 1 << 26
_SMALLEST_SAMPLE_LIMIT = 1 << 28
_MEMBER_OVERHEAD_BYTES = 512  # So that empty members count towards the limit.
_METADATA = re.compile(r"__[^/]*__(?:/|$)")
_PARSERS: dict[str, tuple[str, Callable[[bytes], Any]]] = {
    "cls": ("a whole number", lambda raw: int(raw.decode("utf-8-sig"))),
    "json": ("JSON", json.loads),
    "txt": ("UTF-8 text", lambda raw: raw.decode("utf-8-sig")),
}


class Layout(NamedTuple):
    """What `TarShards` was told about its samples. `required` is None if it is to be learnt."""

    data: Sequence[str]
    required: Sequence[str] | None
    max_member_bytes: int


@dataclass(slots=True)
class _Group:
    """Neighbouring members that share a key, by their extensions."""

    key: str
    offset: int
    members: dict[str, Any] = field(default_factory=dict)
    data: Any = None
    size: int = 0
    check: int = 0
    problem: str | None = None


def read_records(archive: Archive, shard: str, layout: Layout, start: Place) -> Iterator[Entry]:
    """Each record from `start` on, with its place. A bad one has "data" that fails when read.

    A place's note is whether the shard's samples were found to have a .cls member.
    """
    groups, labelled = _groups(archive, start.offset, layout), start.note
    if layout.required is None and labelled is None:
        labelled, groups = _learn(groups) if layout.data else (False, groups)
    expected = frozenset(layout.required or (["cls"] if labelled else []))
    for number, group in enumerate(groups, start.number):
        record: Sample = {"path": f"{shard}/{group.key}"}
        if problem := group.problem or _lack(group, expected, layout):
            record["data"] = Refusal(f"record {number}, at byte {group.offset:,}: {problem}")
        else:
            for extension, value in group.members.items():
                record[_field(extension, group)] = value
            record["data"] = group.data
        yield (
            Place(number, group.offset, labelled),
            checksum(group.key.encode(errors="replace"), group.check),
            record,
        )


def _groups(archive: Archive, offset: int, layout: Layout) -> Iterator[_Group]:
    group = None
    for member in archive.members(offset):
        name = member.name.removeprefix("./")
        folder, slash, base = name.rpartition("/")
        stem, _, extension = base.partition(".")
        if not member.damaged and (not (stem and extension) or _METADATA.match(name)):
            continue
        if group is None or group.key != folder + slash + stem:
            if group is not None:
                yield _with_data(group, layout.data)
            group = _Group(folder + slash + stem, member.offset)
        if group.problem is None:
            group.problem = _add(group, extension.lower(), member, archive, layout.max_member_bytes)
    if group is not None:
        yield _with_data(group, layout.data)


def _add(group: _Group, extension: str, member: Member, archive: Archive, limit: int) -> str | None:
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
    if extension in _PARSERS:
        kind, parse = _PARSERS[extension]
        try:
            group.members[extension] = parse(raw)
        except (ValueError, RecursionError) as error:
            return f"its .{extension} member is not {kind}: {error}"
    return None


def _with_data(group: _Group, extensions: Sequence[str]) -> _Group:
    for extension in extensions:
        name = "cls" if extension == "label" and "cls" in group.members else extension
        if name in group.members:
            group.data = group.members.pop(name)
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


def _field(extension: str, group: _Group) -> str:
    """A member keeps its dot if its extension is the name of one of the record's own fields."""
    if extension in ("path", "data") or (extension == "label" and "cls" in group.members):
        return f".{extension}"
    return "label" if extension == "cls" else extension


def _learn(groups: Iterator[_Group]) -> tuple[bool, Iterator[_Group]]:
    """Whether most of the first samples have a label, and all the groups again."""
    first: collections.deque[_Group] = collections.deque()
    damage = None
    try:
        for group in itertools.islice(groups, _FIRST_SAMPLES):
            first.append(group)
            if sum(each.size for each in first) > _FIRST_BYTES:
                break
    except SampleError as error:
        damage = error  # What came before it is delivered first.
    labels = ["cls" in group.members for group in first if group.problem is None]

    def again() -> Iterator[_Group]:
        while first:
            yield first.popleft()
        if damage is not None:
            raise damage
        yield from groups

    return 2 * sum(labels) > len(labels), again()


def _lack(group: _Group, expected: frozenset[str], layout: Layout) -> str | None:
    if not (missing := expected.difference(group.members, layout.data)):
        return None
    lack = f"it has no .{min(missing)} member"
    if layout.required is not None:
        return lack
    return f"{lack}, as the shard's first samples have. If that is allowed, say so with required="
