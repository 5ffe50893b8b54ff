"""Suggesting a `--rename` that pairs the names which only ACTUAL has with those which only EXPECTED has."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from tensorcli.core.regions import Shape
from tensorcli.core.renaming import parse_rule
from tensorcli.ops.reports.verdicts import Hint
from tensorcli.ops.show.suggestions import shell_words

Shapes = Mapping[str, Shape | None]
# A rule for ACTUAL and one for EXPECTED; None leaves that side as it is.
_Rules = tuple[str | None, str | None]
_SEPARATORS = ("/", ".", "__", "_", "-")
# Rules are guessed from so many names, and tested on all.
_EXAMPLES = 32


def _rule(old: str, new: str, *, at_start: bool) -> str:
    mark = "|" if "/" in old + new else "/"
    pattern, replacement = re.escape(old).replace(r"\-", "-"), re.sub(r"([\\&$|])", r"\\\1", new)
    return mark.join(["s", ("^" if at_start else "") + pattern, replacement, "g" if not at_start else ""])


def _splits(name: str) -> list[tuple[str, str]]:
    """Every way to split a name into a prefix that ends in a separator, and the rest."""
    ends = [0, *(found.end() for found in re.finditer(r"[/._-]+", name))]
    return [(name[:end], name[end:]) for end in ends if end < len(name)]


def _prefix_rules(extra: Sequence[str], missing: Sequence[str]) -> Iterator[_Rules]:
    prefixes: dict[str, list[str]] = {}
    for name in missing:
        for prefix, rest in _splits(name):
            prefixes.setdefault(rest, []).append(prefix)
    examples = (split for name in extra[:: -(-len(extra) // _EXAMPLES)] for split in _splits(name))
    votes = Counter((old, new) for old, rest in examples for new in prefixes.get(rest, [])[:_EXAMPLES])
    for (old, new), count in votes.most_common(8):
        if not old:
            yield None, _rule(new, "", at_start=True)
        elif not new or count > 1:
            # Any two names that end alike differ by a prefix, so one such pair is no evidence.
            yield _rule(old, new, at_start=True), None


def _separator_rules(extra: Sequence[str], missing: Sequence[str]) -> Iterator[_Rules]:
    for old in _SEPARATORS:
        for new in (new for new in _SEPARATORS if new != old):
            rule = _rule(old, new, at_start=False)
            if any(name.replace(old, new) in missing for name in extra[:_EXAMPLES]):
                yield rule, None
            if any(name.replace(old, new) in extra for name in missing[:_EXAMPLES]):
                yield None, rule


def _paired(rules: _Rules, actual: Shapes, expected: Shapes) -> int:
    """How many names pair under the rules; none if they merge names, or pair tensors that do not fit."""
    renamed = []
    for text, shapes in zip(rules, (actual, expected), strict=True):
        rename = parse_rule(text).apply if text else str
        renamed.append({rename(name): (name, shape) for name, shape in shapes.items()})
        if len(renamed[-1]) < len(shapes) or "" in renamed[-1]:
            return 0
    pairs = [(renamed[0][name], renamed[1][name]) for name in renamed[0].keys() & renamed[1].keys()]
    new = [(a[1], e[1]) for a, e in pairs if a[0] != e[0]]
    # A port may store a weight transposed, and a fine-tuned model may have another head.
    fitting = sum(sorted(a or ()) == sorted(e or ()) for a, e in new)
    keeps_pairs = len(pairs) - len(new) == len(actual.keys() & expected.keys())
    return len(pairs) if keeps_pairs and fitting >= 0.75 * len(new) else 0


def renamed_hints(actual: Shapes, expected: Shapes) -> list[Hint]:
    extra, missing = (
        [name for name in actual if name not in expected],
        [n for n in expected if n not in actual],
    )
    if not (extra and missing):
        return []
    candidates = [*_separator_rules(extra, missing), *_prefix_rules(extra, missing)]
    counts = {rules: _paired(rules, actual, expected) for rules in candidates}
    best = max(counts, key=counts.__getitem__, default=None)
    gained = 0 if best is None else counts[best] - (len(actual) - len(extra))
    if best is None or gained < max(1, 0.75 * min(len(extra), len(missing))):
        return []
    rule = best[0] or best[1]
    if _paired((rule, rule), actual, expected) != counts[best]:
        rule = f"{1 if best[0] else 2}={rule}"
    cause = "a separator" if str(rule).endswith("g") else "a prefix"
    share = f"{gained:,} of the {len(missing):,} missing names" if len(missing) > 1 else "The missing name"
    detail = f"{share} {'differ' if gained > 1 else 'differs'} from an extra one only by {cause}."
    return [Hint("renamed", f"{detail} Add: --rename {shell_words([str(rule)])}", {"rule": rule})]
