"""What a plan is told besides the history."""

from msgspec import Struct

from ctxfold.policies.state.lines import Line


class Business(Struct, frozen=True):
    text: str  # JSON
    turn: int | None = None  # when it was set; None for "with this request"
    stage: str = ""


class Discard(Struct, frozen=True):
    """A statement of the conversation that the application took back."""

    id: str
    text: str
    values: tuple[str, ...] = ()


class ModelSummary(Struct, frozen=True):
    start: int
    end: int
    text: str
    facts: tuple[Line, ...] = ()
    engine: int = 1  # the version that wrote its lines


class Extras(Struct, frozen=True, omit_defaults=True):
    """Every argument of a plan besides the request, the previous state and the policy. The log keeps it whole."""

    now: float = 0
    window: int | None = None
    calibration: float = 1.0
    ceiling: int | None = None  # after an overflow: stay under this, in ctxfold's own count
    scene: str = ""
    business: Business | None = None
    facts: tuple[Line, ...] = ()  # set by the application
    discards: tuple[Discard, ...] = ()
    restored: tuple[Line, ...] = ()  # a snapshot that the application restored
    profile: tuple[Line, ...] = ()  # from the user's other conversations
    lapsed: tuple[str, ...] = ()  # sources of profile lines that have expired
    summaries: tuple[ModelSummary, ...] = ()
    similarities: tuple[tuple[int, float], ...] | None = None  # by passage, from an embeddings endpoint
    embedder: str = ""  # the policy's `recall.model`, with a hash of its files, once it is loaded
    is_window_guessed: bool = False
    is_rebound: bool = False  # the previous request went out under another state, or none
