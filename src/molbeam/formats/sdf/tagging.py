"""Writing records back with tags added."""

from collections.abc import Iterator, Mapping

from molbeam.formats.documents import Document
from molbeam.formats.sdf.block import SdfBlock
from molbeam.formats.sdf.cutting import cut, pieces


def record_texts(document: Document, encoding: str, replaced: frozenset[str]) -> Iterator[bytes]:
    """Each record, ready for more tags, and without those in `replaced` that an earlier prediction left."""
    for chunk in cut(document, encoding):
        for block in map(SdfBlock, pieces(chunk.data)):
            lines, owners, name_indices, names = block.tags
            stale = [index for index, name in enumerate(names) if name in replaced]
            tags = list(zip(lines.tolist(), owners.tolist(), name_indices.tolist(), strict=True)) if stale else []
            gaps: dict[int, list[tuple[int, int]]] = {}
            for (line, record, name), following in zip(tags, [*lines.tolist()[1:], len(block.lengths)], strict=False):
                if name in stale:
                    gaps.setdefault(record, []).append((line, min(following, block.last[record])))
            for record in range(len(block)):
                yield _text(block, record, gaps.get(record, []))


def _text(block: SdfBlock, record: int, gaps: list[tuple[int, int]]) -> bytes:
    edges = [*(edge for gap in gaps for edge in gap), block.last[record]]
    parts = [block.body(record, edges[0]), *map(block.lines, edges[1::2], edges[2::2])]
    body = b"".join(parts).rstrip(b"\n\0\x1a")
    if block.molecule_end[record] == block.last[record]:
        body += b"\nM  END"  # so that the tags of a record that was cut short can be found
    return b"\n".join([*block.header(record), body + (b"\n" if body.endswith(b"\nM  END") else b"\n\n")])


def tagged(record: bytes, tags: Mapping[str, object]) -> bytes:
    """Values are put on one line, so that none can end the tag or the record."""
    lines = (f"> <{name}>\n{' '.join(str(value).split()).lstrip('$')}\n\n" for name, value in tags.items())
    return record + "".join(lines).encode() + b"$$$$\n"
