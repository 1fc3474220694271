"""The formats, by the names that the log records."""

from ctxfold.policies.formats.chat import ChatCompletions
from ctxfold.policies.formats.request import Format

CHAT: Format = ChatCompletions()

FORMATS = {format.name: format for format in (CHAT,)}
