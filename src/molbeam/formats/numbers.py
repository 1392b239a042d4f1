"""Numbers as people write them: with a decimal point or comma, grouped digits, a currency sign, or a true minus."""

from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from molbeam.records import reason_where

Decimal = Literal["point", "comma", "unclear"] | None  # None: nothing speaks against the point

CENSORED = "is censored"
_EXPONENT = r"(?:[eE][-+]?\d+)?"
_PLAIN = rf"^[-+]?(?:\d+\.?\d*|\.\d+){_EXPONENT}$"
_WITH_POINT = rf"{_PLAIN}|^[-+]?[1-9]\d{{0,2}}(?:,\d{{3}})+(?:\.\d*)?$"
_WITH_COMMA = rf"^[-+]?(?:\d+,?\d*|,\d+){_EXPONENT}$|^[-+]?[1-9]\d{{0,2}}(?:\.\d{{3}})+(?:,\d*)?$"
_LARGEST = 3e38  # the most that a float32 tensor holds


def _tidy(texts: pa.Array) -> pa.Array:
    texts = pc.replace_substring(pc.utf8_trim_whitespace(texts), "−", "-")
    texts = pc.replace_substring_regex(texts, r"^([-+]?)[$€£] ?|[ \x{a0}]?[$€£]$", r"\1")
    grouped = pc.match_substring_regex(texts, r"^[-+]?\d{1,3}(?:[ '’\x{a0}\x{202f}]\d{3})+(?:[.,]\d*)?$")
    return pc.if_else(grouped, pc.replace_substring_regex(texts, r"[ '’\x{a0}\x{202f}]", ""), texts)


def decimal_mark(texts: pa.Array) -> Decimal:
    """The mark used by most of the values that can be read only one way."""
    tidy = _tidy(texts)
    point, comma = (pc.match_substring_regex(tidy, pattern) for pattern in (_WITH_POINT, _WITH_COMMA))
    kinds = (pc.and_not(point, comma), pc.and_not(comma, point), pc.and_(comma, pc.match_substring(tidy, ".")))
    points, commas, like_thousands = (pc.sum(kind).as_py() or 0 for kind in kinds)
    if not commas or points > commas:
        return "point" if points else None
    # One value typed as 1,5 must not turn a column of 1.234s into thousands.
    grouped = like_thousands - (pc.sum(pc.and_(kinds[1], kinds[2])).as_py() or 0)
    return "comma" if commas > points + grouped else "unclear"


def parse_numbers(texts: pa.Array, what: str, decimal: Decimal) -> tuple[pa.Array, pa.Array]:
    """The values, and why each is unusable. A blank is null in both. `decimal` settles values such as 1,234."""
    if not pa.types.is_string(texts.type):
        values = texts.cast(pa.float64(), safe=False)
        values = pc.if_else(pc.is_nan(values), None, values)
        problem = pa.nulls(len(texts), pa.string())
    else:
        values, problem = _parse_plain(texts, decimal) or _parse_spelled(texts, what, decimal)
    too_large = pc.greater(pc.abs(values), _LARGEST)
    return pc.if_else(too_large, None, values), pc.coalesce(problem, reason_where(too_large, f"{what} is too large"))


def _parse_plain(texts: pa.Array, decimal: Decimal) -> tuple[pa.Array, pa.Array] | None:
    """The quick way, for columns that machines wrote."""
    try:
        values = pc.if_else(pc.equal(texts, ""), None, texts).cast(pa.float64())
    except pa.ArrowInvalid:
        return None
    is_plain = decimal in ("point", None) and pc.all(pc.is_finite(values), min_count=0).as_py()
    return (values, pa.nulls(len(texts), pa.string())) if is_plain else None


def _parse_spelled(texts: pa.Array, what: str, decimal: Decimal) -> tuple[pa.Array, pa.Array]:
    tidy = _tidy(texts)
    point, comma = (pc.match_substring_regex(tidy, pattern) for pattern in (_WITH_POINT, _WITH_COMMA))
    marked = pc.match_substring_regex(tidy, "[.,]" if decimal == "unclear" else ",")
    ambiguous = pc.and_(pc.and_(pc.and_(point, comma), marked), decimal in (None, "unclear"))
    use_comma = comma if decimal == "comma" else pc.and_not(comma, point)
    without_commas = pc.replace_substring(tidy, ",", "")
    plain = pc.if_else(use_comma, pc.replace_substring(pc.replace_substring(tidy, ".", ""), ",", "."), without_commas)
    readable = pc.and_not(pc.or_(point, comma), ambiguous)
    values = pc.utf8_ltrim(pc.if_else(readable, plain, None), "+").cast(pa.float64())
    reason = pc.coalesce(
        reason_where(ambiguous, f"{what} has a mark that could be decimal or thousands (say which with --decimal)"),
        reason_where(pc.match_substring_regex(tidy, r"^[<>≤≥]=? ?[-+]?[.,]?\d"), f"{what} {CENSORED}"),
        f"{what} is not a number",
    )
    detailed = pc.binary_join_element_wise(reason, pc.utf8_slice_codeunits(texts, 0, 40), ": ")
    return values, reason_where(pc.and_not(pc.not_equal(tidy, ""), readable), detailed)


def is_numeric(texts: pa.Array) -> bool:
    """Whether at least half of a column's values are numbers."""
    if not (pa.types.is_string(texts.type) or pa.types.is_floating(texts.type) or pa.types.is_integer(texts.type)):
        return False
    values, problems = parse_numbers(texts, "", "point")
    return len(values) - values.null_count >= max(1, len(problems) - problems.null_count)
