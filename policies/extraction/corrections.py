"""Which earlier items a user's statement may replace, amend or withdraw. A wrong link costs only a few tokens."""

from collections.abc import Iterator, Mapping, Sequence

from ctxfold.policies.extraction.items import Change, Item
from ctxfold.policies.extraction.statements import EXACT_KINDS
from ctxfold.policies.settings.policy import Memory
from ctxfold.policies.text.lexicon import Value, has_cue, lexicon, plain, without_cue
from ctxfold.policies.text.matching import holds, whole_value
from ctxfold.policies.text.terms import terms

_LOOK_BACK_ITEMS = 400
_NEAR_TURNS = 3
_AFTERTHOUGHT_TURNS = 8
_BRIEF_TERMS = 8
_FAMILY = {"amount": "number", "phone": "identifier"}


def changes_by(
    new: Item,
    items: Sequence[Item],
    changed: Mapping[int, tuple[Change, ...]],
    latest: Mapping[str, int],
    settings: Memory,
) -> list[Change]:
    """`latest` gives the last item for each field and key; `changed` what has become of each item so far."""
    cues = new.said.cues
    found = list(_same_field(new, items, latest, settings))
    # Whatever its wording, what is sent on its own may take the place of something earlier.
    may_correct = bool(cues & {"correction", "amendment"} or new.said.deliberate)
    if not ("withdrawal" in cues or (may_correct and not found)):
        return found
    earlier = [item for item in items[-_LOOK_BACK_ITEMS:] if item.said.own and item.message < new.message][::-1]
    if "withdrawal" in cues and new.said.kind != "rule" and "question" not in cues:
        found += _withdrawn(new, earlier)
    elif not found and len(new.said.terms) <= 3 * _BRIEF_TERMS:
        found += _corrected(new, earlier, changed)
    return found or list(_afterthought(new, earlier))


def keys_of(item: Item) -> Iterator[tuple[str, Value]]:
    for field in item.said.fields:
        yield field.kind, field
    if item.said.key and not item.said.fields and len(item.said.values) == 1:
        yield f"{item.said.key}:{_family(item.said.values[0])}", item.said.values[0]


def normal(value: str) -> str:
    return plain(value).lower()


def _same_field(new: Item, items: Sequence[Item], latest: Mapping[str, int], settings: Memory) -> Iterator[Change]:
    corrects = "correction" in new.said.cues
    if not corrects and new.said.cues & {"addition", "question", "temporary"}:
        return
    for key, value in keys_of(new):
        if key not in latest or (old := items[latest[key]]).message == new.message:
            continue
        if key in settings.fields:
            single = settings.fields[key].single
        elif ":" in key:
            single = value.kind in EXACT_KINDS or old.scene == new.scene
        else:
            single = key in lexicon().single_fields
        was = next(held for name, held in keys_of(old) if name == key)
        if (single or corrects) and not holds(plain(value.text), plain(was.text)):
            is_declared = key in settings.fields and single
            is_sure = old.sender == new.sender and (is_declared or (corrects and _rejects(new.said.text, was.text)))
            yield Change("replaced", old.number, new.number, was.text, value.text, is_sure)


def _corrected(new: Item, earlier: Sequence[Item], changed: Mapping[int, tuple[Change, ...]]) -> Iterator[Change]:
    """A correction need not name its field: the kind of its value, shared words and nearness find the old one."""
    rest = new.said.text
    for value in new.said.values:
        rest = rest.replace(value.text, " ")
    topic = set(terms(without_cue("kind_of_value", without_cue("correction", rest))))
    sure = "correction" in new.said.cues and "question" not in new.said.cues
    matched = False
    for family in dict.fromkeys(map(_family, new.said.values)):
        stated = {normal(value.text): value for value in new.said.values if _family(value) == family}
        holders = [(item, held) for item in earlier if (held := _live_values(item, family, changed))]
        named = [(item, value) for item, held in holders for value in held if normal(value.text) in stated]
        if named:  # "black, not red": the value that is already known is the old one
            item, was = named[0]
            others = [value for text, value in stated.items() if text != normal(was.text)]
            if others:
                matched = True
                is_sure = sure and item.sender == new.sender and _rejects(new.said.text, was.text)
                yield Change(
                    "replaced" if sure else "amended", item.number, new.number, was.text, others[0].text, is_sure
                )
            continue
        if not holders:
            continue
        item, held = max(holders, key=lambda holder: len(topic.intersection(holder[0].said.terms)))
        shared = topic.intersection(item.said.terms)
        near, bare = new.turn - item.turn <= _NEAR_TURNS, len(topic - shared) <= 1
        is_cued = bool(new.said.cues & {"correction", "amendment"})
        if len(shared) * 2 > len(topic) or (near and len(topic) <= _BRIEF_TERMS) or (bare and is_cued):
            matched = True
            certain = sure and len(held) == 1 and bare and bool(shared or near or len(holders) == 1)
            value = next(iter(stated.values()))
            yield Change("replaced" if certain else "amended", item.number, new.number, held[0].text, value.text)
    if sure and not matched and new.said.start == 0 and len(topic) <= _BRIEF_TERMS:
        facts = [item for item in earlier if item.said.kind in ("fact", "rule") and item.importance >= 60]
        best = max(facts, key=lambda item: len(topic.intersection(item.said.terms)), default=None)
        if best and (new.turn - best.turn <= _NEAR_TURNS or topic.intersection(best.said.terms)):
            yield Change("amended", best.number, new.number)


def _withdrawn(new: Item, earlier: Sequence[Item]) -> Iterator[Change]:
    topic = set(terms(without_cue("withdrawal", new.said.text)))
    open_to_it = [item for item in earlier if _can_be_withdrawn(item)]
    targets = [item for item in open_to_it if topic and len(topic.intersection(item.said.terms)) * 2 > len(topic)]
    if not targets:
        requests = [item for item in open_to_it if item.said.kind != "rule"]
        typed = [item for item in requests if any(field.kind == "request_type" for field in item.said.fields)]
        typed += [item for item in requests if item.pinned and not topic]
        targets = typed[:1] or [item for item in requests[:1] if new.turn - item.turn <= _NEAR_TURNS]
    for item in targets[:3]:
        yield Change("withdrawn", item.number, new.number)


def _can_be_withdrawn(item: Item) -> bool:
    is_typed = any(field.kind == "request_type" for field in item.said.fields)
    asks = is_typed or bool(item.said.cues & {"request", "question"})
    return item.said.kind == "rule" or (asks and "withdrawal" not in item.said.cues)


def _live_values(item: Item, family: str, changed: Mapping[int, tuple[Change, ...]]) -> list[Value]:
    if not item.said.values:
        return []
    gone = {change.value for change in changed.get(item.number, ()) if change.kind == "replaced"}
    return [value for value in item.said.values if _family(value) == family and value.text not in gone]


def _family(value: Value) -> str:
    return _FAMILY.get(value.kind, value.kind)


def _rejects(text: str, value: str) -> bool:
    """'Black, not red' rejects red. 'Actually, red, but in size 42' only repeats it."""
    before = whole_value(value).split(text)
    return len(before) > 1 and has_cue("rejection", before[0][-20:])


def _afterthought(new: Item, earlier: Sequence[Item]) -> Iterator[Change]:
    """A brief remark that names no subject, or breaks into other talk, may be about the last thing that was stated."""
    if not new.said.deliberate or len(new.said.terms) > _BRIEF_TERMS:
        return
    recent = [item for item in earlier if new.turn - item.turn <= _AFTERTHOUGHT_TURNS]
    # A message that asks or requests something new is other talk.
    asking = {item.message for item in recent if item.said.cues & {"question", "request"} and not item.said.values}
    stated = next((item for item in recent if item.message not in asking), None)
    if stated and ("anaphora" in new.said.cues or new.turn - stated.turn > 1):
        yield Change("amended", stated.number, new.number)
