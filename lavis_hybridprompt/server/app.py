"""The routes: POST /ask, GET /health, the OpenAPI docs and the page."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from pathlib import Path
from typing import Annotated, Literal

from fastapi import Depends, FastAPI, File, Form, Request, UploadFile
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse, Response
from fastapi_offline import FastAPIOffline
from pydantic import BaseModel, Field

from lavis_hybridprompt.api.answerer import Answerer
from lavis_hybridprompt.api.checks import check_min_score, check_top_k, checked_choices, checked_questions
from lavis_hybridprompt.api.replies import ask_reply, confident
from lavis_hybridprompt.errors import InputError, did_you_mean
from lavis_hybridprompt.server.batcher import Batcher
from lavis_hybridprompt.server.guard import Guard
from lavis_hybridprompt.server.limits import MAX_CHOICES, MAX_QUESTIONS, MB, Limits
from lavis_hybridprompt.server.uploads import Uploads

_PAGE = Path(__file__).parent / "page"
_PAGE_FILES = {  # with their types, since Windows may list JavaScript as plain text
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
}
_MOST_OF_FIELD = {"image": 1, "question": MAX_QUESTIONS, "top_k": 1, "choices": MAX_CHOICES}
_REFUSALS = {
    403: "Sent by another site's page, or to an unknown host name",
    413: "The upload is too large",
    422: "A field, the image, a question or a choice cannot be used",
    503: "The queue is full",
}
# Without this, Swagger UI joins several questions into one, with commas.
_ENCODING = {field: {"explode": True} for field in ("question", "choices")}
_HUNG_UP = 499


class Answer(BaseModel):
    answer: str
    score: float = Field(description="From 0 to 1. Higher is surer.")


class Reply(BaseModel):
    question: str
    answers: list[Answer] = Field(description="Best first. Empty where the model abstains.")


class Refusal(BaseModel):
    detail: str = Field(description="The cause.")


class Health(BaseModel):
    status: Literal["ok"] = "ok"
    model: str
    min_score: float | None
    max_upload_mb: int
    waiting: int = Field(description="Requests that wait for the model.")
    cached_images: int


def create_app(
    answerer: Answerer,
    name: str = "model",
    *,
    min_score: float | None = None,
    limits: Limits | None = None,
    hosts: Collection[str] | None = (),
) -> FastAPI:
    """`hosts` are the names that it answers to besides this machine's own; None allows any."""
    check_min_score(min_score)
    limits = limits or Limits()
    uploads, batcher = Uploads(answerer, limits.cache_mb * MB), Batcher(answerer)
    app = FastAPIOffline(
        title="HybridPrompt",
        summary="Answers questions about images.",
        version="1",
        redoc_url=None,
        swagger_ui_parameters={"tryItOutEnabled": True, "validatorUrl": None},
        exception_handlers={InputError: _refuse, RequestValidationError: _refuse, Exception: _apologise},
    )
    app.add_middleware(Guard, limits=limits, hosts=hosts)

    @app.post(
        "/ask",
        operation_id="ask",
        dependencies=[Depends(_check_fields)],
        openapi_extra={"requestBody": {"content": {"multipart/form-data": {"encoding": _ENCODING}}}},
        responses={
            200: {"model": list[Reply], "description": "One entry for each question, in order"},
            **{status: {"model": Refusal, "description": text} for status, text in _REFUSALS.items()},
        },
    )
    async def ask(
        request: Request,
        image: Annotated[UploadFile, File(description="The file itself, not its path or address.")],
        question: Annotated[
            list[str], Form(description="Repeat it to ask several.", examples=[["What is in the picture?"]])
        ],
        top_k: Annotated[int, Form(description="How many answers each question gets.")] = 1,
        choices: Annotated[
            list[str],
            Form(description="The only answers allowed. Repeat it, or write red|blue.", examples=[[]]),
        ] = [],  # noqa: B006 (FastAPI copies it)
    ) -> Response:
        """Answer questions about one image. The reply is what `hybridprompt ask --json` prints."""
        texts, allowed = checked_questions(question), _choices_of(choices)
        check_top_k(top_k)

        async def reply() -> Response:
            async with uploads.opened(image.file) as picture:
                ranked = await batcher.rank(picture, texts, top_k, allowed)
            return JSONResponse(ask_reply(question, [confident(row, min_score) for row in ranked]))

        return await _while_connected(request, reply())

    @app.get("/health", operation_id="health")
    async def health() -> Health:
        """It never waits for the model."""
        return Health(
            model=name,
            min_score=min_score,
            max_upload_mb=limits.upload_mb,
            waiting=len(batcher),
            cached_images=len(uploads),
        )

    for route, (file, media_type) in _PAGE_FILES.items():
        app.add_route(route, _sender(_PAGE / file, media_type))
    return app


def _sender(path: Path, media_type: str) -> Callable[[Request], Response]:
    return lambda _: FileResponse(path, headers={"Cache-Control": "no-cache"}, media_type=media_type)


async def _check_fields(request: Request) -> None:
    """FastAPI would pass over a misspelt field, and take the last of two images."""
    form = await request.form()
    for name in form:
        if name not in _MOST_OF_FIELD:
            raise InputError(f"Unknown field '{name:.60}'; {did_you_mean(name[:60], _MOST_OF_FIELD)}")
        _check_count(name, len(form.getlist(name)))
    if isinstance(form.get("image", ""), str):
        raise InputError(
            "Send multipart/form-data with the image as a file, as curl -F image=@photo.jpg does. "
            "Paths and URLs are not read."
        )


def _check_count(field: str, count: int) -> None:
    if count > _MOST_OF_FIELD[field]:
        raise InputError(f"The field '{field}' has {count:,} values; the limit is {_MOST_OF_FIELD[field]}.")


def _choices_of(fields: list[str]) -> tuple[str, ...]:
    """A form sends its blank boxes too."""
    filled = [text for text in fields if text.strip()]
    choices = checked_choices(filled[0] if len(filled) == 1 else filled or None)
    _check_count("choices", len(choices))
    return choices


async def _while_connected(request: Request, reply: Awaitable[Response]) -> Response:
    """Once the body is read, the only message left to receive is that the client has gone."""
    work, hang_up = asyncio.ensure_future(reply), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([work, hang_up], return_when=asyncio.FIRST_COMPLETED)
        return work.result() if work.done() else Response(status_code=_HUNG_UP)
    finally:
        work.cancel()
        hang_up.cancel()


async def _refuse(_: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        fault = error.errors()[0]
        return JSONResponse({"detail": f"{fault['loc'][1]}: {fault['msg']}."}, 422)
    return JSONResponse({"detail": str(error)}, 422)


async def _apologise(_: Request, __: Exception) -> Response:
    """uvicorn then logs the error and drops the connection, which the client must not use again."""
    detail = "The server failed on this request. Its log has the cause."
    return JSONResponse({"detail": detail}, 500, {"Connection": "close"})
