"""The few general `--rename` rules that give each tensor of ACTUAL the name of its partner.

The first name that is still wrong suggests rules for its parts. Of those that bring every name they
match nearer to its goal, the one that gains most is applied, and so on until all names are right.
"""

import itertools
import operator
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from tensorcli.core.renaming import RenameRule, parse_rule
from tensorcli.ops.reports.verdicts import Comparison

# A word, or one character between words.
_TOKENS = re.compile(r"[^\W_]+|.", re.S)
_NUMBERS = re.compile("([0-9]+)")
# A rule's gain is estimated from so many names, and only the best few rules are tried on all.
_ESTIMATED_FROM, _FINALISTS = 64, 12
_MOST_ANCHORS = 6


def _shared_start(old: Sequence[str], new: Sequence[str]) -> int:
    return sum(itertools.takewhile(bool, map(operator.eq, old, new)))


def _shared_ends(old: Sequence[str], new: Sequence[str]) -> tuple[int, int]:
    """How many tokens agree at the start, and then at the end."""
    head = _shared_start(old, new)
    return head, _shared_start(old[head:][::-1], new[head:][::-1])


def _distance(name: str, goal: str) -> int:
    old, new = _TOKENS.findall(name), _TOKENS.findall(goal)
    return len(old) + len(new) - 2 * sum(_shared_ends(old, new))


def _as_pattern(text: str) -> str:

    return re.sub(r"[][\\.^$*+?(){}|]", r"\\\g<0>", text)


class _Rule(NamedTuple):
    text: str
    # Whole words that every name which it matches has.
    words: tuple[str, ...]


def _rule(old: str, new: str, *, at_start: bool, at_end: bool, any_numbers: bool = False) -> _Rule:
    """With `any_numbers`, a number that both texts have stands for any."""
    before, after = (_NUMBERS.split(text) for text in (old, new))
    pattern, replacement = list(map(_as_pattern, before)), [re.sub(r"[\\&$|]", r"\\\g<0>", p) for p in after]
    unused, groups = list(range(1, len(after), 2)) if any_numbers else [], 0
    for at in range(1, len(before), 2):
        if groups < 9 and (there := next((k for k in unused if after[k] == before[at]), None)):
            unused.remove(there)
            groups += 1
            pattern[at], replacement[there] = r"(\d+)", rf"\{groups}"
    mark = "|" if "/" in old + new else "/"
    anchored = f"{'^' if at_start else ''}{''.join(pattern)}{'$' if at_end else ''}"
    words = (
        word for word in _TOKENS.findall(old) if word.isalnum() and not (groups and _NUMBERS.search(word))
    )
    return _Rule(mark.join(["s", anchored, "".join(replacement), ""]), tuple(words))


def _changes(old: list[str], new: list[str]) -> Iterator[tuple[int, int, list[str]]]:
    """Stretches of `old` with what replaces each: all that differs, or up to or from a word in common."""
    head, tail = _shared_ends(old, new)
    stop, new_stop = len(old) - tail, len(new) - tail
    yield head, stop, new[head:new_stop]
    anchors = (
        (i, j)
        for i, j in itertools.product(range(head, stop), range(head, new_stop))
        if old[i] == new[j] and old[i].isalnum()
    )
    for i, j in itertools.islice(anchors, _MOST_ANCHORS):
        yield head, i, new[head:j]
        yield i + 1, stop, new[j + 1 : new_stop]


def _suggested(name: str, goal: str) -> Iterator[_Rule]:
    old, new = _TOKENS.findall(name), _TOKENS.findall(goal)
    for start, stop, replacement in _changes(old, new):
        # With more or less around it. A rule begins and ends between words, or where the name does.
        marks = [at for at, token in enumerate(old) if not token.isalnum()]
        firsts = [at for at in marks if at <= start][-2:]
        lasts = [at + 1 for at in marks if at + 1 >= stop][:2]
        for first, last, any_numbers in itertools.product(
            [*firsts, -1], [*lasts, len(old) + 1], (False, True)
        ):
            if first == last:
                continue
            left, right = old[max(0, first) : start], old[stop:last]
            yield _rule(
                "".join([*left, *old[start:stop], *right]),
                "".join([*left, *replacement, *right]),
                at_start=first < 0,
                at_end=last > len(old),
                any_numbers=any_numbers,
            )


class _Renaming:
    def __init__(self, goals: Mapping[str, str]) -> None:
        # By the names as they are after the rules so far.
        self.goals = dict(goals)
        self.rules: list[str] = []
        self._holders: dict[str, dict[str, None]] = defaultdict(dict)
        for name in goals:
            self._enter(name)

    def _enter(self, name: str) -> None:
        for word in _TOKENS.findall(name):
            self._holders[word][name] = None

    def _apply(self, rule: str, changes: Mapping[str, str]) -> None:
        self.rules.append(rule)
        moved = {new: self.goals.pop(old) for old, new in changes.items()}
        self.goals |= moved
        for name in changes:
            for word in _TOKENS.findall(name):
                self._holders[word].pop(name, None)
        for name in moved:
            self._enter(name)

    def _may_match(self, rule: _Rule) -> Mapping[str, object]:
        holders: Iterable[Mapping[str, object]] = (self._holders[word] for word in rule.words)
        return min(holders, key=len, default=self.goals)

    def _tried(self, rule: RenameRule, names: Iterable[str]) -> tuple[int, dict[str, str]]:
        """What the rule gains on these names, and their new ones. Nothing, if it harms or merges any."""
        gain, changes = 0, {}
        for name in names:
            if (new := rule.apply(name)) != name:
                more = _distance(name, self.goals[name]) - _distance(new, self.goals[name])
                if more <= 0 or not new or "//" in f"/{new}/":
                    return 0, {}
                gain, changes[name] = gain + more, new
        results = set(changes.values())
        merges = len(results) < len(changes) or any(
            new in self.goals and new not in changes for new in results
        )
        return (0, {}) if merges else (gain, changes)

    def _apply_general(self, name: str) -> str | None:
        """The best rule for this name and at least one more. Gives the name that it then has."""
        ranked = []
        for rule in dict.fromkeys(_suggested(name, self.goals[name])):
            if len(names := self._may_match(rule)) > 1:
                some = list(names)[:: -(-len(names) // _ESTIMATED_FROM) | 1]
                parsed = parse_rule(rule.text)
                if gain := self._tried(parsed, {name, *some})[0]:
                    ranked.append((-gain * len(names) / len(some), len(rule.text), rule, parsed))
        ranked.sort(key=lambda each: each[:3])
        for start in range(0, len(ranked), _FINALISTS):
            finalists = ranked[start : start + _FINALISTS]
            tried = [
                (*self._tried(parsed, self._may_match(rule)), rule.text) for *_, rule, parsed in finalists
            ]
            if general := [each for each in tried if len(each[1]) > 1]:
                _, changes, text = max(general, key=lambda each: (each[0], -len(each[2])))
                self._apply(text, changes)
                return changes[name]
        return None

    def _apply_exact(self, name: str, new: str) -> str:
        self._apply(_rule(name, new, at_start=True, at_end=True).text, {name: new})
        return new

    def finish(self, name: str) -> None:
        while name != (goal := self.goals[name]):
            if (renamed := self._apply_general(name)) is None and goal in self.goals:
                # Another tensor still has that name, and steps aside.
                spare = next(each for k in itertools.count(1) if (each := goal + "~" * k) not in self.goals)
                self._apply_exact(goal, spare)
            name = renamed or self._apply_exact(name, goal)


def rename_rules(partners: Mapping[str, str], others: Iterable[str]) -> list[str]:
    """Rules that, in their order, give each name that of its partner and leave the `others` as they are."""
    goals = {name: new for name, new in partners.items() if not re.search("[\r\n]", name + new)}
    wanted = set(goals.values())
    kept = [name for name in (*others, *partners) if name not in goals]
    renaming = _Renaming(goals | {name: f"{name}~unpaired" if name in wanted else name for name in kept})
    while wrong := [name for name, goal in renaming.goals.items() if name != goal]:
        for name in wrong:
            if name in renaming.goals:
                renaming.finish(name)
    return renaming.rules


def rules_file(comparisons: Sequence[Comparison]) -> str:
    """The text for `--rename 1=@FILE`. A slice has no name of its own to give or take."""
    pairs = [(each.name, each.matched) for each in comparisons if each.matched]
    partners = {name: matched.expected_name for name, matched in pairs if matched.how != "slice"}
    others = [name.removesuffix(f"[{matched.slice}]") for name, matched in pairs if matched.how == "slice"]
    others += [each.name for each in comparisons if each.actual and not each.matched]
    lines = ["# Gives the tensors of ACTUAL the names of EXPECTED. Use it as: --rename 1=@FILE"]
    if moved := sum(matched.how != "same" for _, matched in pairs):
        lines.append(
            f"# Pairs that are also transposed, reshaped or sliced, which no rule can say: {moved:,}"
        )
    return "\n".join([*lines, *rename_rules(partners, others), ""])
