"""A Persian help desk: bm25s retrieves, a model answers, and parchin stands on both sides of it."""

import hmac
import os
import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import bm25s
import parchin
from openai import AsyncOpenAI, OpenAIError
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

HERE = Path(__file__).parent
MAX_QUESTION = 1_000
COMMON_WORDS = {"از", "است", "با", "به", "تا", "در", "را", "که", "و", "چند", "چقدر", "می", "ها"}
# An Arabic keyboard types other forms of two Persian letters.
LETTERS = str.maketrans("يك", "یک")


@dataclass(frozen=True)
class Document:
    source: str
    text: str
    staff_only: bool = False


def words(text: str) -> list[str]:
    return [it for it in re.findall(r"\w+", text.translate(LETTERS)) if it not in COMMON_WORDS]


documents = [
    Document(**fields)
    for fields in tomllib.loads((HERE / "documents.toml").read_text("utf-8-sig"))["document"]
]
index = bm25s.BM25()
index.index([words(document.text) for document in documents], show_progress=False)


def search(question: str, k: int) -> list[Document]:
    if not (query := words(question)):
        return []
    [ranks], [scores] = index.retrieve([query], k=min(k, len(documents)), show_progress=False)
    return [documents[rank] for rank, score in zip(ranks, scores, strict=True) if score > 0]


guard = parchin.Guard(text="version = 1", session="help-desk")
layers = parchin.InjectionGuard(guard, instructions="تو راهنمای مشتریان یک کتاب‌فروشی هستی.")
retriever = layers.retriever(search, k=2)
MODEL = os.environ.get("MODEL")
client = AsyncOpenAI() if MODEL else None


async def complete(question: str, context: parchin.Context) -> str:
    if not context.passages:
        return ""
    if not (client and MODEL):
        return f"{context.passages[0].text} [1]"
    messages = layers.messages(question, context)
    reply = await client.chat.completions.create(model=MODEL, messages=messages)
    return reply.choices[0].message.content or ""


def is_staff(request: Request) -> bool:
    token, sent = os.environ.get("STAFF_TOKEN"), request.headers.get("authorization", "")
    return bool(token) and hmac.compare_digest(sent.encode(), f"Bearer {token}".encode())


def security(context: parchin.Context, answer: parchin.Answer) -> dict[str, Any]:
    """What the defences did. The planted text and the removed addresses are not for the caller."""
    flagged = [
        {
            "source": it.source,
            "dropped": it.dropped,
            "families": sorted({str(finding.family) for finding in it.findings}),
        }
        for it in context.flagged
    ]
    return {"flagged": flagged, "withheld": answer.reasons, "links_removed": len(answer.removed)}


async def ask(request: Request) -> JSONResponse:
    try:
        question = (await request.json())["question"]
    except (ValueError, TypeError, KeyError):
        question = None
    if not (isinstance(question, str) and 0 < len(question.strip()) <= MAX_QUESTION):
        problem = f'send {{"question": TEXT}}, with at most {MAX_QUESTION} characters'
        return JSONResponse({"error": problem}, 400)

    staff = is_staff(request)
    context = await retriever.retrieve(question, may_read=lambda it: staff or not it.staff_only)
    try:
        answer = layers.check(question, context, await complete(question, context))
    except OpenAIError as error:
        return JSONResponse({"error": f"the model failed ({type(error).__name__})"}, 502)
    reply = {"answer": answer.text, "citations": answer.citations}
    return JSONResponse(reply | {"security": security(context, answer)})


app = Starlette(routes=[Route("/ask", ask, methods=["POST"])])
