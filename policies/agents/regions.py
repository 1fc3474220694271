"""The parts of files that an agent has read or written, and that still hold."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from itertools import groupby
from posixpath import basename, normpath
from typing import Literal

from ctxfold.policies.agents.edits import Edit
from ctxfold.policies.agents.effects import Effect, effect_of, may_write
from ctxfold.policies.agents.outcomes import has_failed, has_succeeded, payload
from ctxfold.policies.agents.vocabulary import argument, is_listed
from ctxfold.policies.conversation.history import History
from ctxfold.policies.conversation.steps import Step, steps
from ctxfold.policies.settings.policy import Tools
from ctxfold.policies.text.json import unpacked

_NUMBERED = re.compile(r"^ *\d+(?:\t|→| ?\| ?|: |$)(.*)$", re.MULTILINE)
_WORD = re.compile(r"[\w./*?~-]+")


@dataclass
class Region:
    path: str
    text: str
    message: int  # of the result that showed it, or of the call that wrote or last edited it
    step: int
    origin: Literal["read", "written", "edited"]
    sources: frozenset[int] = frozenset()  # the results that still show it as it is


@dataclass
class Files:
    history: History
    tools: Tools
    regions: list[Region] = field(default_factory=list)
    last_used: dict[str, int] = field(default_factory=dict)  # the step, by a file's name
    _scripts: dict[str, str] = field(default_factory=dict)  # what the agent wrote, by a file's name

    def follow(self, number: int, step: Step, *, is_visible: bool = False) -> None:
        """A visible step adds nothing, and its edits are not applied: the model reads it after the memory."""
        effect, result = effect_of(step, self.history, self.tools), step.result or ""
        for name in self.last_used:
            if name in step.call.arguments:
                self.last_used[name] = number
        text = unpacked(result) if effect.edits or effect.read else ""
        is_done = step.result is not None and bool(effect.edits) and has_succeeded(text)
        # A command that failed may have done its first half.
        is_refused = has_failed(text) and not (
            effect.touched or effect.scripts or "\n" in (argument(step.arguments, "command") or "")
        )
        for edit in () if is_refused else effect.edits:
            name = basename(edit.path)
            self.last_used[name] = number
            self._scripts[name] = edit.new if edit.old is None else self._scripts.get(name, "") + edit.new
            if not is_done or (is_visible and edit.old is None):
                self._take(edit.path)
            elif not is_visible:
                self._apply(edit, step.message, number)
        moved = [(self._take(source), source, target) for source, target in effect.moves]
        self._drop_touched(effect)
        for regions, source, target in moved:
            self._drop_touched(Effect(touched=[source]))  # it may be a folder
            if basename(source) == basename(target) and effect.touched == [target] and not effect.touches_all:
                self.regions += [replace(region, path=target) for region in regions]
        path = effect.read or (effect.edits[0].path if is_done and len(effect.edits) == 1 else "")
        if path and not is_visible and not (len(result) < 300 and has_failed(text)):
            self._show(path, payload(result), step.result_message, number, is_echo=not effect.read)

    def _show(self, path: str, shown: str, message: int, number: int, *, is_echo: bool) -> None:
        """Some tools answer an edit with the numbered rows around it."""
        numbered = _NUMBERED.findall(shown)
        text = "\n".join(numbered) if len(numbered) > 2 else "" if is_echo else shown
        if text.strip():
            same = [region for region in self.regions if _is_same(region.path, path) and region.text.strip() in text]
            self._drop(lambda region: any(region is each for each in same))
            sources = frozenset([message]).union(*(region.sources for region in same))
            self.regions.append(Region(path, text, message, number, "read", sources))
            self.last_used[basename(path)] = number

    def _apply(self, edit: Edit, message: int, number: int) -> None:
        own, is_applied = self._take(edit.path), False
        for region in own if edit.old else ():
            assert edit.old
            if region.text.count(edit.old) == 1 or (edit.is_everywhere and edit.old in region.text):
                step = region.step if region.origin == "read" else number
                self.regions.append(
                    Region(region.path, region.text.replace(edit.old, edit.new), message, step, "edited")
                )
                is_applied = True
            else:
                self.regions += _untouched_parts(region, edit.old)
        if edit.new.strip() and not is_applied:
            self.regions.append(Region(edit.path, edit.new, message, number, "written"))

    def _drop_touched(self, effect: Effect) -> None:
        touched, touches_all = list(effect.touched), effect.touches_all
        for script in map(basename, effect.scripts):
            if script not in self._scripts:
                touches_all |= not is_listed("harmless", script)
            elif may_write(self._scripts[script]):
                touched.append(self._scripts[script])
        words = {normpath(word) for text in touched for word in _WORD.findall(text)}
        # A word of a command may be a folder or a pattern. In a script, only a file's own name counts.
        operands = {normpath(text) for text in touched if _WORD.fullmatch(text)}
        names = set(map(basename, words))

        def is_touched(region: Region) -> bool:
            within = (
                fnmatchcase(f"/{region.path}", f"*/{word.lstrip('/')}{rest}")
                for word in operands
                for rest in ("", "/*")
            )
            return touches_all or basename(region.path) in names or any(within)

        if touched or touches_all:
            self._drop(is_touched)

    def _take(self, path: str) -> list[Region]:
        """Removes a file's regions, and gives them."""
        own = [region for region in self.regions if _is_same(region.path, path)]
        self._drop(lambda region: _is_same(region.path, path))
        return own

    def _drop(self, is_stale: Callable[[Region], bool]) -> None:
        self.regions = [region for region in self.regions if not is_stale(region)]


def stale_results(history: History, tools: Tools) -> list[int]:
    """The results that showed a file which may have changed since."""
    files, shown = Files(history, tools), []
    for number, step in enumerate(steps(history)):
        files.follow(number, step)
        effect = effect_of(step, history, tools)
        if effect.read or effect.edits:
            shown.append(step.result_message)
    return sorted(set(shown).difference(*(region.sources for region in files.regions)))


def _untouched_parts(region: Region, old: str) -> list[Region]:
    """A region that holds only some of the edited rows loses those."""
    rows, edited = region.text.split("\n"), [row.strip() for row in old.split("\n") if row.strip()]
    telling = [row for row in edited if len(row) > 12] or edited
    telling = [row for row in telling if row in region.text]
    hits = [at for at, row in enumerate(rows) if any(each in row for each in telling)]
    # Short rows at either end of the region may be the start or the end of the edited text.
    hits += [at for at in (0, len(rows) - 1) if rows[at].strip() in edited]
    if not hits:
        return [region]
    stale = {
        near for at in hits for near in range(at - 1, at + 2) if near == at or rows[near % len(rows)].strip() in edited
    }
    runs = (
        [row for _, row in run]
        for is_stale, run in groupby(enumerate(rows), lambda row: row[0] in stale)
        if not is_stale
    )
    return [replace(region, text="\n".join(run), sources=frozenset()) for run in runs if "".join(run).strip()]


def _is_same(one: str, other: str) -> bool:
    """A relative path and an absolute one may name the same file."""
    if one.rpartition("/")[2] != other.rpartition("/")[2]:
        return False
    shorter, longer = sorted((f"/{normpath(one).lstrip('/')}", f"/{normpath(other).lstrip('/')}"), key=len)
    return longer.endswith(shorter)
