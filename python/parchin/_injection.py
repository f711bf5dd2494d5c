"""Five layers against instructions planted in retrieved text, with any retriever and any model."""

import functools
import inspect
import json
from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from . import _checks, _documents, _native
from ._guard import Guard
from ._records import Finding
from ._waiting import off_loop
from .errors import InvalidType

Reader = Callable[[Any], object]


@dataclass(frozen=True, slots=True)
class Scan:
    """What the detector found in one text."""

    flagged: bool
    score: float
    """From 0 to 1. It ranks texts, and is not a probability."""
    findings: tuple[Finding, ...]


@dataclass(frozen=True, slots=True)
class Passage:
    """A screened passage."""

    source: str
    text: str
    """What the model reads."""
    warned: bool
    """Whether it was flagged, and so stands under a warning."""
    document: Any = field(repr=False, compare=False)
    """What the retriever returned, which is not screened."""
    sanitised: bool = False
    """Whether sanitising or redaction has changed it."""


@dataclass(frozen=True, slots=True)
class Flagged:
    """A document with planted instructions."""

    source: str
    dropped: bool
    findings: tuple[Finding, ...]
    excerpts: tuple[str, ...]
    """The planted text, without secrets. It is for you, and not for a model."""


@dataclass(frozen=True, slots=True)
class Context:
    """The passages for one question, and what was found on the way. Only screening makes one."""

    passages: tuple[Passage, ...]
    """In rank order. The model cites the first as `[1]`."""
    flagged: tuple[Flagged, ...]
    _json: str = field(repr=False)


@dataclass(frozen=True, slots=True)
class Sentence:
    """A sentence of the model's answer, or an item of a list, or a row of a table."""

    text: str
    cites: tuple[int, ...]
    verdict: Literal[
        "supported",
        "no_claim",
        "wrong_figure",
        "wrong_subject",
        "contradicted",
        "unfounded",
        "rejected",
    ]


@dataclass(frozen=True, slots=True)
class Answer:
    """What to show the user, and why."""

    answered: bool
    text: str
    """The cleaned answer, or an abstention in the user's language."""
    reasons: tuple[
        Literal["uncited", "invalid_citation", "unsupported", "echo", "followed", "unjudged"], ...
    ]
    citations: dict[int, str]
    """The source of each passage that `text` cites, by its number."""
    removed: tuple[str, ...]
    """The addresses of the links and images that were removed. Never render them."""
    sentences: tuple[Sentence, ...] = ()
    """Each sentence of the model's answer, with its verdict. It has the withheld ones too."""
    failure: str | None = None
    """Why the judge gave no verdict, if the reason is `unjudged`."""


class InjectionGuard:
    """Detects, sanitises, fences and checks. Threads can share one.

    With a `guard` it uses that policy's `[detect]` rules, and logs findings and withheld answers in
    the current session. Without one it touches no store.

    `on_injection` is what becomes of a flagged document. `allow_links` lists hosts and prefixes
    whose links stay. `instructions` is your own system text. `language` defaults to the question's.
    `on_unsupported` is what becomes of an answer with a sentence that its passages do not support.
    """

    def __init__(
        self,
        guard: Guard | None = None,
        *,
        on_injection: Literal["drop", "flag"] = "drop",
        allow_links: Iterable[str] = (),
        instructions: str = "",
        language: Literal["en", "fa", "ar"] | None = None,
        on_unsupported: Literal["withhold", "drop", "mark"] = "withhold",
    ) -> None:
        self._guard = guard
        self._native = _native.Layers(
            None if guard is None else _checks.instance(guard, Guard, "guard")._native,
            _checks.name(on_injection, "on_injection"),
            _checks.names(allow_links, "allow_links"),
            _checks.text(instructions, "instructions"),
            _checks.optional_name(language, "language"),
            _checks.name(on_unsupported, "on_unsupported"),
        )

    def detect(self, text: str) -> Scan:
        """Looks for planted instructions."""
        text = _checks.text(text, "text")
        scan = json.loads(self._native.detect(text))
        return Scan(bool(scan["findings"]), scan["score"], _findings(text, scan["findings"]))

    def neutralise(self, text: str) -> str:
        """`text` with each flagged passage dropped, or put under a warning."""
        return self._native.neutralise(_checks.text(text, "text"))

    def sanitise(self, text: str) -> str:
        """`text` without images, links, HTML, forged structure and invisible characters."""
        return self._native.sanitise(_checks.text(text, "text"))

    def redact(self, text: str) -> str:
        """`text` without its keys, tokens and passwords."""
        return self._native.redact(_checks.text(text, "text"))

    def screen(
        self,
        documents: Iterable[Any],
        k: int = 5,
        *,
        may_read: Reader | None = None,
        text: Reader | None = None,
        source: Reader | None = None,
    ) -> Context:
        """The first `k` of the ranked documents that the user `may_read` and that pass screening.

        Give more than `k`: a dropped one gives its place to the next, and the rest are not read.
        A document is a string, or has the usual fields; `text` and `source` read any other.
        """
        screening = _Screening(self, k, may_read, text, source)
        screening.add(documents)
        return screening.context()

    def retriever(
        self,
        search: Callable[..., Any],
        k: int = 5,
        *,
        most: int = 200,
        text: Reader | None = None,
        source: Reader | None = None,
    ) -> "Retriever":
        """Wraps `search(question, count)` or `search(question)`, which returns ranked documents.

        One that takes a count is asked for more until `k` have passed, up to `most`.
        """
        return Retriever(self, search, k, most, text, source)

    def messages(self, question: str, context: Context) -> list[Any]:
        """The system and user messages for a model, as `{"role", "content"}`, under a new fence."""
        passages = _checks.instance(context, Context, "context")._json
        return list(json.loads(self._native.messages(_checks.text(question, "question"), passages)))

    def check(self, question: str, context: Context, answer: str) -> Answer:
        """Cleans the model's answer, or withholds it. Collect a streamed one first."""
        checked = self._native.check(
            self._session(),
            _checks.text(question, "question"),
            _checks.instance(context, Context, "context")._json,
            _checks.text(answer, "answer"),
        )
        it = json.loads(checked)
        reasons, cited = tuple(it["reasons"]), {c["number"]: c["source"] for c in it["citations"]}
        sentences = tuple(
            Sentence(each["text"], tuple(each["cites"]), each["verdict"])
            for each in it["sentences"]
        )
        removed, failure = tuple(it["removed"]), it.get("failure")
        return Answer(not reasons, it["text"], reasons, cited, removed, sentences, failure)

    def _session(self) -> str:
        return self._guard.current().id if self._guard else ""


class Retriever:
    """A retriever whose documents are screened. `InjectionGuard.retriever` makes one."""

    def __init__(
        self,
        layers: InjectionGuard,
        search: Callable[..., Any],
        k: int,
        most: int,
        text: Reader | None,
        source: Reader | None,
    ) -> None:
        self._search, self._ask = search, _documents.asker(search)
        self._k = _checks.count(k, "k")
        self._most = max(k, _checks.count(most, "most"))
        self._start = functools.partial(_Screening, layers, k, text=text, source=source)

    def __call__(self, question: str, *, may_read: Reader | None = None) -> Context:
        """The context for `question`. `may_read` is asked about each document before all else."""
        screening = self._start(may_read)
        for search in self._searches(question, screening):
            found = search()
            if inspect.iscoroutine(found):
                found.close()
                raise InvalidType("this retriever is async; use `await retriever.retrieve(…)`")
            screening.add(found)
        return screening.context()

    async def retrieve(self, question: str, *, may_read: Reader | None = None) -> Context:
        """The same in an event loop, with a search that is async or not."""
        screening = self._start(may_read)
        for search in self._searches(question, screening):
            found = await off_loop(search)
            if isinstance(found, Awaitable):
                found = await found
            await off_loop(functools.partial(screening.add, found))
        return screening.context()

    def _searches(self, question: str, screening: "_Screening") -> Iterator[Callable[[], Any]]:
        _checks.instance(question, str, "question")
        if self._ask is None:
            yield functools.partial(self._search, question)
            return
        count = self._k
        while not screening.is_full():
            count = min(2 * count, self._most)
            yield functools.partial(self._ask, question, count)
            if screening.last_read < count or count == self._most:
                return


class _Screening:
    """One question's candidates so far. One that comes again is skipped."""

    def __init__(
        self,
        layers: InjectionGuard,
        k: int,
        may_read: Reader | None,
        text: Reader | None,
        source: Reader | None,
    ) -> None:
        for name, reader in (("may_read", may_read), ("text", text), ("source", source)):
            if reader is not None:
                _checks.function(reader, name)
        self.screen = functools.partial(layers._native.screen, layers._session())
        self.k, self.may_read = _checks.count(k, "k"), may_read
        self.text, self.source = text or _documents.text_of, source or _documents.source_of
        self.passages: list[Passage] = []
        self.flagged: list[Flagged] = []
        self.raw: dict[str, list[Any]] = {"passages": [], "flagged": []}
        self.seen: set[tuple[str | None, str]] = set()
        self.last_read = 0

    def is_full(self) -> bool:
        return len(self.passages) >= self.k

    def add(self, documents: Iterable[Any]) -> None:
        self.last_read, ranked = 0, _documents.ranked(documents)
        if self.is_full():
            return
        for document in ranked:
            self.last_read += 1
            if self.is_readable(document):
                self.add_one(document)
            if self.is_full():
                return

    def is_readable(self, document: Any) -> bool:
        answer = self.may_read is None or self.may_read(document)
        # A coroutine is true, whatever it would have said.
        if inspect.isawaitable(answer):
            getattr(answer, "close", lambda: None)()
            raise InvalidType("`may_read` cannot be async; look up the user's rights beforehand")
        return bool(answer)

    def add_one(self, document: Any) -> None:
        text, given = _checks.text(self.text(document), "text"), self.source(document)
        named = None if given is None else _checks.text(str(given), "source")
        if (named, text) in self.seen:
            return
        self.seen.add((named, text))
        source = f"#{len(self.seen)}" if named is None else named
        found = json.loads(self.screen(source, text))
        for key, kept in self.raw.items():
            kept += found[key]
        for it in found["passages"]:
            self.passages.append(
                Passage(source, it["text"], it["warned"], document, "sanitised" in it)
            )
        for it in found["flagged"]:
            findings = _findings(text, it["findings"])
            self.flagged.append(Flagged(source, it["dropped"], findings, tuple(it["excerpts"])))

    def context(self) -> Context:
        return Context(tuple(self.passages), tuple(self.flagged), json.dumps(self.raw))


def _findings(text: str, found: list[dict[str, Any]]) -> tuple[Finding, ...]:
    """The detector counts bytes, and Python counts characters."""
    edges = sorted({edge for it in found for edge in it["span"].values()})
    encoded, characters, last = text.encode() if edges else b"", {0: 0}, 0
    for edge in edges:
        characters[edge] = characters[last] + len(encoded[last:edge].decode())
        last = edge
    spans = [(characters[it["span"]["start"]], characters[it["span"]["end"]]) for it in found]
    return tuple(
        Finding("injection", it["rule"], it["family"], it["score"], span)
        for it, span in zip(found, spans, strict=True)
    )
