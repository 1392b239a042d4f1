"""The BigQuery query: the same filters and the same sample as preprocessing, applied at the source."""

from collections.abc import Mapping, Sequence

from molbeam.errors import UserError
from molbeam.formats.fields import spellings
from molbeam.recipes.taxi.columns import RULES, roles_of, what_is_missing
from molbeam.recipes.taxi.reading import SAMPLING_FACTOR, SAMPLING_PRIME


def build(table: str, types: Mapping[str, str], every_n: int, extra: Sequence[str]) -> str:
    """Every identifier is one of the table's own column names, which the extractor has validated."""
    roles = roles_of(types)
    if problem := what_is_missing(roles):
        raise UserError(f"{table} {problem}.")
    if types.get(roles.get("time", "")) not in ("TIMESTAMP", "DATETIME"):
        raise UserError(f"{table} needs a pickup_datetime column of type TIMESTAMP or DATETIME.")
    selected = dict.fromkeys([*roles.values(), *(match for name in extra for match in spellings(name, types))])
    conditions = []
    for rule in RULES:
        for role in (role for role in rule.roles if role in roles):
            bounds = ((">=", rule.least), ("<=", rule.most), (">", rule.above))
            test = " AND ".join(f"`{roles[role]}` {sign} {bound}" for sign, bound in bounds if bound is not None)
            conditions.append(f"({test} OR `{roles[role]}` IS NULL)" if role == "distance" else test)
    if every_n > 1:
        seconds = f"ABS(UNIX_SECONDS(CAST(`{roles['time']}` AS TIMESTAMP)))"
        root = f"MOD(MOD({seconds}, {SAMPLING_PRIME}) * {SAMPLING_FACTOR} + 11, {SAMPLING_PRIME})"
        conditions.append(f"MOD(MOD({root} * {root}, {SAMPLING_PRIME}), {every_n}) = 0")
    return f"SELECT {', '.join(f'`{name}`' for name in selected)} FROM {table} WHERE {' AND '.join(conditions)}"
