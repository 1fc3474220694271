"""What a step may have done to files. Where that is not known, it may have done anything."""

import re
from dataclasses import dataclass, field

from ctxfold.policies.agents.edits import Edit, edits_in_arguments, edits_in_patch
from ctxfold.policies.agents.vocabulary import argument, is_listed
from ctxfold.policies.conversation.history import History
from ctxfold.policies.conversation.steps import Step
from ctxfold.policies.settings.policy import Tools
from ctxfold.policies.text.json import printable

_HEREDOC = re.compile(r"<<-? *['\"]?(\w+)['\"]?([^\n]*)\n(.*?)(?:\n\t*\1 *(?=\n|\Z)|\Z)", re.DOTALL)
_QUOTED = re.compile(r"'[^']*'|\"(?:[^\"\\]|\\.)*\"", re.DOTALL)
_SEPARATOR = re.compile(r"&&|\|\||[;|\n]")
_REDIRECTION = re.compile(r"\d?(>>?) *(&?[^\s;&|<>]+)")
_IN_PLACE = re.compile(r"-[a-zA-Z]*i.*|--in-place.*|-delete|-exec(?:dir)?|inplace")
_REWRITES = re.compile(r"--(?:fix|write|update)")
_WRITES = re.compile(r"write|unlink|remove|rename|replace\(|shutil|subprocess|system\(|sed -i|> ?\S", re.IGNORECASE)
_PLAN_KEYS = ("todos", "todo", "plan", "tasks", "steps", "checklist", "task_list")
_SCANNED_CHARS = 100_000


@dataclass
class Effect:
    program: str = ""  # the tool, or the shell's main program
    read: str = ""  # the file that the result shows
    edits: list[Edit] = field(default_factory=list)
    touched: list[str] = field(default_factory=list)  # texts; it may have written any file that they name
    moves: list[tuple[str, str]] = field(default_factory=list)
    scripts: list[str] = field(default_factory=list)  # that it ran
    touches_all: bool = False
    is_read_only: bool = False


def effect_of(step: Step, history: History, tools: Tools) -> Effect:
    memo, key = history.messages[step.message].memo, (Effect, step.position, tools)
    if key not in memo:
        memo[key] = _effect(step, tools)
    effect: Effect = memo[key]
    return effect


def may_write(script: str) -> bool:
    return _WRITES.search(script) is not None


def _effect(step: Step, tools: Tools) -> Effect:
    arguments = step.arguments or {"input": step.call.arguments}
    path, name, command = argument(arguments, "path") or "", step.call.name, argument(arguments, "command")
    if isinstance(words := arguments.get("command"), list) and words:  # ["bash", "-lc", "..."]
        command = printable(str(words[-1]) if "c" in str(words[-2:][0])[:3] else " ".join(map(str, words)))
    if command and not path:
        return _shell_effect(command[:_SCANNED_CHARS], tools)
    if edits := edits_in_arguments(arguments, path):
        return Effect(name, edits=edits)
    if is_listed("read_only", command or name, tools) or holds_plan(step):
        is_search = bool(arguments.keys() & {"pattern", "query", "regex"})
        return Effect(name, read="" if is_search else path, is_read_only=True)
    return Effect(name, touched=[step.call.arguments], touches_all=is_report(step, tools))


def holds_plan(step: Step) -> bool:
    """By the argument's name, or as a list of items that each have a status."""
    for name, value in step.arguments.items():
        is_checklist = (
            isinstance(value, list)
            and len(value) > 1
            and all(isinstance(item, dict) and item.keys() & {"status", "done"} for item in value)
        )
        if is_checklist or (name.lower() in _PLAN_KEYS and isinstance(value, list | str) and len(value) > 0):
            return True
    return False


def is_report(step: Step, tools: Tools) -> bool:
    is_delegated = "prompt" in step.arguments and not is_listed("read_only", step.call.name, tools)
    return is_delegated or is_listed("reports", step.call.name, tools)


def _shell_effect(command: str, tools: Tools) -> Effect:
    effect, bodies = Effect(is_read_only=True), [found[3] for found in _HEREDOC.finditer(command)]
    line = _HEREDOC.sub(r" <<\2", command).replace("\\\n", " ")
    # Quoted text may hold separators and arrows, so it is blanked, unless it is a plain word such as a path.
    bare = _QUOTED.sub(lambda found: found[0][1:-1] if re.fullmatch(r".[\w./~-]+.", found[0]) else "''", line)
    printed = []
    for segment in _SEPARATOR.split(bare):
        words = [word for word in _REDIRECTION.sub("", segment).split() if word != "<<"]
        while len(words) > 1 and (is_listed("launchers", words[0]) or "=" in words[0] or words[0][0] in "-0123456789"):
            words.pop(0)
        if not words or words[0].startswith("#"):
            continue
        body = bodies.pop(0) if "<<" in segment and bodies else ""
        targets = [(arrow, to) for arrow, to in _REDIRECTION.findall(segment) if not to.startswith(("&", "/dev/"))]
        if words == ["cat"] and body and len(targets) == 1:
            effect.edits.append(Edit(targets[0][1], None if targets[0][0] == ">" else "", body))
        else:
            effect.touched += [to for _, to in targets]
        program = words[0].rpartition("/")[2]
        only_reads = _only_reads(program, words, tools)
        if not only_reads:
            _add_program(effect, program, words, body or line, is_piped="xargs" in segment)
        elif is_listed("printers", program):
            printed += [
                word
                for word in words[1:]
                if re.fullmatch(r"[\w./~-]*[A-Za-z][\w./~-]*", word) and not re.match(r"-|\d+p", word)
            ]
        if effect.is_read_only and (targets or not only_reads):
            effect.is_read_only, effect.program = False, " ".join(words[:2]) if program == "git" else program
    if effect.is_read_only and len(printed) == 1:
        effect.read = printed[0]
    return effect


def _only_reads(program: str, words: list[str], tools: Tools) -> bool:
    if program in ("sed", "awk", "find") and any(map(_IN_PLACE.fullmatch, words[1:])):
        searches = program == "find" and "-delete" not in words and any("grep" in word for word in words)
        return searches or (program == "find" and not {"-delete", "-exec", "-execdir"} & set(words))
    return any(is_listed("read_only", name, tools) for name in (program, " ".join(words[:2])))


def _add_program(effect: Effect, program: str, words: list[str], inline: str, *, is_piped: bool) -> None:
    """`inline` is the text that the program may have been given to run or to apply."""
    operands = [word for word in words[1:] if not word.startswith("-")]
    if patch := edits_in_patch(inline):
        effect.edits += patch
    elif is_listed("local_writers", program):
        is_plain = program in ("cp", "mv") and len(operands) == 2
        effect.touched += operands[1:] if is_plain else operands
        effect.moves += [(operands[0], operands[1])] if is_plain and program == "mv" else []
        is_wide = is_piped or any(set(word) & set("*?$`") or word in (".", "..") for word in operands)
        effect.touches_all |= is_wide and (program != "rm" or not operands)
    elif _REWRITES.search(" ".join(words)):
        effect.touches_all = True
    elif "test" in operands[:3]:
        pass
    elif not is_listed("interpreters", program) and "/" in words[0]:
        effect.scripts.append(words[0])
    elif not is_listed("interpreters", program):
        effect.touches_all |= not any(
            is_listed("harmless", name) for name in (program, " ".join(words[:2]).lower(), " ".join(words[:3]))
        )
    elif not operands or {"-c", "-e", "-pi", "-i"} & set(words[1:3]):
        if may_write(inline) or "i" in "".join(words[1:2]):
            effect.touched.append(inline)
    else:
        effect.scripts.append(operands[0])
