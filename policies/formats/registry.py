"""The formats, by the names that the log records."""

from ctxfold.policies.formats.chat import ChatCompletions
from ctxfold.policies.formats.format import Format
from ctxfold.policies.formats.messages import Messages
from ctxfold.policies.formats.responses import Responses

CHAT = ChatCompletions()

FORMATS: dict[str, Format] = {format.name: format for format in (CHAT, Responses(), Messages())}
