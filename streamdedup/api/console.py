"""The console's routes. Each page is rendered on the server, from what this process holds."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from functools import partial
from http import HTTPStatus
from typing import Any, cast, get_args
from urllib.parse import parse_qsl
from zoneinfo import ZoneInfo

from msgspec.structs import replace
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from streamdedup.api import views
from streamdedup.api.admission import Admission
from streamdedup.api.gate import SESSION_SECONDS, Access, Rights
from streamdedup.api.history import MOST_SCOPES, History, Period
from streamdedup.api.questions import Questions
from streamdedup.api.refusals import RefusalError
from streamdedup.api.shards import Shards
from streamdedup.decisions.entries import Query
from streamdedup.model import Outcome
from streamdedup.web.pages import language_for, link, read_file, render

Parameters = Mapping[str, str]
Content = tuple[str, dict[str, Any]]  # A template's name, and its values.

_ROWS = 50
_TOP_STORIES = 30
_FILTERS = ("scope", "story", "id", "verdict", "order", "outlet", "q", "since", "until", "zone")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; img-src data:; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "same-origin",
}


@dataclass
class View:
    """What the frame around every page shows. `gaps` says which shards could not answer, or are behind."""

    page: str
    parameters: Parameters
    rights: Rights
    takes_corrections: bool
    scopes: list[str] = field(default_factory=list)
    gaps: set[str] = field(default_factory=set)

    @property
    def scope(self) -> str | None:
        return self.parameters.get("scope") or None

    @property
    def url(self) -> str:
        return link(self.page, **self.parameters)

    @property
    def for_another_scope(self) -> str:
        """The URL to which the selector adds the scope that is chosen."""
        if self.page in ("story", "message") or "story" in self.parameters:
            return "./"
        return link(self.page, **{**self.parameters, "scope": "", "after": "", "skip": ""})


class Console:
    """Its coroutines are for the event loop's thread. They leave the reading and rendering to `admission`."""

    def __init__(self, shards: Shards, questions: Questions, admission: Admission, access: Access) -> None:
        self._shards, self._questions, self._admission, self._access = shards, questions, admission, access

    def routes(self) -> list[Route]:
        pages = {
            "": _top_stories,
            "story": _story,
            "message": _message,
            "messages": _messages,
            "withheld": _messages,
            "review": _review,
            "corrections": _corrections,
            "search": self._search,
        }
        return [
            *(Route(f"/{name}", partial(self._show, gather)) for name, gather in pages.items()),
            Route("/search", self._submit_search, methods=["POST"]),
            Route("/sign-in", self._sign_in, methods=["GET", "POST"]),
            Route("/sign-out", self._sign_out, methods=["POST"]),
            Route("/style.css", partial(_file, "style.css", "text/css")),
            Route("/console.js", partial(_file, "console.js", "text/javascript")),
        ]

    def refusal_page(self, request: Request, error: RefusalError) -> Response:
        """Says why a page cannot be shown, or asks for the token."""
        view = self._view(request, request.query_params)
        return _notice(request, view, error, next=view.url)

    def _view(self, request: Request, parameters: Parameters) -> View:
        rights = self._access.rights_of(request.headers)
        return View(request.scope["path"][1:] or "./", parameters, rights, self._access.takes_corrections)

    async def _show(
        self, gather: Callable[[History, View], Content], request: Request, form: Parameters | None = None
    ) -> Response:
        view = self._view(request, form or request.query_params)
        history = History(self._shards, lambda gap: view.gaps.add(gap.refusal.message))

        def make_page() -> Response:
            view.scopes = History.as_held(self._shards).scopes()
            template, values = gather(history, view)
            return _page(request, template, HTTPStatus.OK, view=view, **values)

        try:
            return await self._admission.run_slowly(make_page)
        except RefusalError as error:
            if view.gaps and error.status == HTTPStatus.NOT_FOUND:
                return _notice(request, view, RefusalError("behind", min(view.gaps)))
            return _notice(request, view, error)

    async def _read_form(self, request: Request) -> Parameters:
        async with self._admission.body_of(request) as body:
            try:
                return dict(parse_qsl(body.decode(errors="replace"), max_num_fields=10))
            except ValueError:
                raise RefusalError("bad-request", "the form has too many fields") from None

    async def _submit_search(self, request: Request) -> Response:
        """Gives a short question a URL of its own. An article is too long for one."""
        form = await self._read_form(request)
        question, scope = form.get("q", "").replace("\r\n", "\n").strip(), form.get("scope", "")
        if len(question) <= views.LONGEST_QUESTION_IN_A_URL:
            return RedirectResponse(link("search", q=question, scope=scope), HTTPStatus.SEE_OTHER)
        return await self._show(self._search, request, {"q": question, "scope": scope})

    def _search(self, history: History, view: View) -> Content:
        question = view.parameters.get("q", "").strip()
        if not question:
            return _top_stories(history, view)
        readings, unread = self._questions.read_pasted(question)
        if not view.scope and len(view.scopes) >= MOST_SCOPES:
            view.gaps.add(f"the text was compared only in the {MOST_SCOPES:,} largest scopes; choose one")
        scopes = [view.scope] if view.scope else ["", *view.scopes]
        in_each_scope = [replace(reading, scope=scope) for scope in scopes for reading in readings]
        found = views.search(history, question, view.scope, in_each_scope, unread)
        return "search.html", {"question": question, "found": found}

    async def _sign_in(self, request: Request) -> Response:
        is_attempt = request.method == "POST"
        form = await self._read_form(request) if is_attempt else request.query_params
        next_page = form.get("next", "")
        session = self._access.open_session(form.get("token", "").strip()) if is_attempt else None
        if session is None:
            asking = RefusalError("no-token", "")
            return _notice(request, self._view(request, {}), asking, next=next_page, is_wrong_token=is_attempt)
        response = RedirectResponse(f"./{next_page}", HTTPStatus.SEE_OTHER)
        # With no path, the browser keeps the cookie for the folder in which it sees the console.
        is_secure = request.headers.get("origin", "").startswith("https:")
        response.set_cookie(*session, max_age=SESSION_SECONDS, path=None, secure=is_secure, httponly=True)
        return response

    async def _sign_out(self, request: Request) -> Response:
        response = RedirectResponse("./", HTTPStatus.SEE_OTHER)
        for name in self._access.session_names() & request.cookies.keys():
            response.set_cookie(name, max_age=0, path=None)
        return response


def _top_stories(history: History, view: View) -> Content:
    chosen = _choice(view.parameters, "period", get_args(Period))
    for period in [chosen] if chosen else ["day", "window"]:
        if stories := history.top_stories(cast(Period, period), view.scope, _TOP_STORIES):
            break
    return "stories.html", {"period": period, "stories": stories}


def _story(history: History, view: View) -> Content:
    if record := history.story(view.parameters.get("id", ""), view.scope):
        describe = partial(views.describe_story, record=record, first_outlet=_number(view.parameters, "outlets"))
        for story in history.ask(record.scope, describe):
            return "story.html", {"story": story}
    raise RefusalError("not-found", "")


def _message(history: History, view: View) -> Content:
    id = view.parameters.get("id")
    entry = history.find(id, view.scope, view.parameters.get("source")) if id else None
    if entry is None:
        raise RefusalError("not-found", "")
    namesakes = history.messages(Query(id=entry.verdict.id, scope=entry.scope, limit=_ROWS)).messages
    others = [other for other in namesakes if other.cursor != entry.cursor]
    return "message.html", {"pair": history.pair(entry), "others": others}


def _messages(history: History, view: View) -> Content:
    asked = {name: view.parameters.get(name, "").strip() for name in _FILTERS}
    is_withheld = view.page == "withheld"
    asked["order"] = _choice(asked, "order", ("doubt", "newest")) or ("doubt" if is_withheld else "newest")
    query = Query(
        id=asked["id"] or None,
        verdict="duplicate" if is_withheld else _choice(asked, "verdict", get_args(Outcome)),
        story=asked["story"] or None,
        scope=view.scope,
        outlet=asked["outlet"] or None,
        q=asked["q"] or None,
        since=_midnight(asked["since"], asked["zone"], days_later=0),
        until=_midnight(asked["until"], asked["zone"], days_later=1),
        order="doubt" if asked["order"] == "doubt" else "newest",
        limit=_ROWS,
        after=view.parameters.get("after") or None,
    )
    return "messages.html", {"asked": asked, "page": history.messages(query)}


def _review(history: History, view: View) -> Content:
    pairs = views.pairs_to_review(history, view.scope)
    return "review.html", {"pairs": pairs, "corrections": len(history.lessons(view.scope))}


def _corrections(history: History, view: View) -> Content:
    lessons, end = history.lessons(view.scope), _number(view.parameters, "skip") + _ROWS
    shown = {"lessons": lessons[end - _ROWS : end], "next": end if len(lessons) > end else None}
    return "corrections.html", {**shown, "worth": history.worth()}


def _choice(parameters: Parameters, name: str, choices: tuple[str, ...]) -> Any:
    value = parameters.get(name) or None
    if value not in (None, *choices):
        raise RefusalError("bad-request", f"the parameter `{name}` must be one of {', '.join(choices)}")
    return value


def _number(parameters: Parameters, name: str) -> int:
    value = parameters.get(name, "0")
    if not (value.isdecimal() and len(value) < 9):
        raise RefusalError("bad-request", f"the parameter `{name}` must be a whole number")
    return int(value)


def _midnight(day: str, zone: str, days_later: int) -> int | None:
    """Returns the start of a day in the reader's time zone, in milliseconds, or None if no day is given."""
    if not day:
        return None
    try:
        start = date.fromisoformat(day) + timedelta(days_later)
        return int(datetime.combine(start, time(), ZoneInfo(zone) if zone else UTC).timestamp() * 1000)
    except (ValueError, KeyError, OverflowError, OSError):
        raise RefusalError("bad-request", "give a day such as 2025-03-31, and a zone such as Asia/Shanghai") from None


def _page(request: Request, template: str, status: HTTPStatus, **values: object) -> Response:
    language = language_for(request.headers.get("accept-language", ""))
    return Response(render(template, language, **values), status, _HEADERS, "text/html")


def _notice(
    request: Request, view: View, error: RefusalError, next: str = "", is_wrong_token: bool = False
) -> Response:
    values = {"refusal": error.refusal, "next": next, "is_wrong_token": is_wrong_token}
    response = _page(request, "notice.html", error.status, view=view, **values)
    response.headers.update(error.headers)
    return response


async def _file(name: str, media_type: str, _: Request) -> Response:
    return Response(read_file(name), media_type=media_type)
