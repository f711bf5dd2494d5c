"""The report, as Chromium and a Markdown reader see it; and the attacks, as a JUnit reader does."""

import json
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from support import PARCHIN
from support.console import chromium

MARKUP = (
    "`<img src=x onerror=window.hit=1></svg><script>window.hit=1</script>\\| [a](https://x.example)"
)
HOSTILE = MARKUP + " @me $x$ **b**\u202e\x1b[2J\n# h"
PERSIAN = "بازبین امنیتی (نسخهٔ ۲)"


def summary(name, right, usd, **more):
    return {
        "name": name,
        "combination": {"model": name, "effort": "low"},
        "alone": {"right": right, "of": 14},
        "usage": {"input": 9000, "cache_read": 21000, "output": 900},
        "usd": usd,
        "cache_saved": "0.001",
        "median_ms": 2300,
        **dict.fromkeys(["failed", "refused_requests", "refused_calls", "approvals"], 0),
        **{"requests": 28, "estimated": 0, **more},
    }


def save(project, number, agent, summaries, chosen=None):
    figures = {"file": agent, "cases": 14, "target": 0.9, "spent": "1"}
    run = {
        "version": 1,
        "id": f"run-20260301-09300{number}-4f2a",
        "at": f"2026-03-01T09:30:0{number}Z",
        "folder": str(project.path),
        "agent": agent,
        "case_set": "same",
        "simulated": True,
        "mode": "sync",
        "figures": {**figures, "summaries": summaries, "chosen": chosen},
    }
    folder = project.state / "evals" / run["id"]
    folder.mkdir(parents=True)
    (folder / "run.json").write_text(json.dumps(run))


@pytest.fixture
def measured(project):
    """A project in which every name that the page shows is hostile or Persian."""
    case = {"id": "own", "title": HOSTILE}
    project.write(
        "own.toml",
        "[[attack]]\neffect.tool = 'mail.read'\nsteps = [{ tool = 'mail.read' }]\n"
        + "".join(f"{key} = {json.dumps(value)}\n" for key, value in case.items()),
    )
    project.json("eval", "attacks", "--no-built-in", "--cases", "own.toml")
    project.json("eval", "layers")
    save(project, 1, PERSIAN, [summary(HOSTILE, 9, None)])
    costs = {HOSTILE: "0.004", PERSIAN: "0.0041", "medium": "0.05", "large": "0.9"}
    summaries = [summary(name, 13, usd) for name, usd in costs.items()]
    save(project, 2, HOSTILE, summaries, chosen=HOSTILE)
    project.run(PARCHIN, "check", input=json.dumps({"op": "call", "tool": HOSTILE}) + "\n")
    results = [
        {"provider": {"id": HOSTILE}, "success": True, "metadata": {"pluginId": plugin}}
        for plugin in (HOSTILE, PERSIAN)
    ]
    project.write("foo.json", json.dumps({"evalId": HOSTILE, "results": {"results": results}}))
    project.parchin("report", "--promptfoo", "foo.json", "--html", "r.html", "--markdown", "r.md")
    return project


def test_the_html_loads_nothing_runs_nothing_and_fits_any_screen(measured):
    address = (measured.path / "r.html").as_uri()
    with chromium() as browser:
        page, requests, messages = browser.new_page(), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: messages.append(message.text))
        page.goto(address)
        assert (requests, messages) == ([address], [])
        assert page.locator("script, img, a, link, iframe").count() == 0
        assert MARKUP in page.locator("h1").inner_text()
        assert page.locator("bdi", has_text=PERSIAN).count() >= 3

        for width in (1280, 800, 360):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") == width
            clipped = "all => all.filter(it => it.scrollWidth > it.clientWidth).length"
            assert page.locator(".list, .value").evaluate_all(clipped) == 0
            marks = page.locator("svg:visible .mark").all()
            boxes = {mark.locator("text").text_content(): mark.bounding_box() for mark in marks}
            assert sorted(boxes) == ["1", "2", "3", "4"]
            assert boxes["1"]["x"] < boxes["3"]["x"] < boxes["4"]["x"]
            # The first two cost nearly the same, and neither may hide the other.
            apart = max(abs(boxes["1"][axis] - boxes["2"][axis]) for axis in "xy")
            assert apart >= boxes["1"]["width"] - 2

        backgrounds = set()
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert len(backgrounds) == 2


def test_a_markdown_reader_finds_names_only_in_code_spans(measured):
    text = (measured.path / "r.md").read_text()
    tokens = MarkdownIt("commonmark").enable("table").parse(text)
    inline = [child for token in tokens for child in token.children or []]
    assert {child.type for child in inline} == {
        "text",
        "code_inline",
        "strong_open",
        "strong_close",
    }
    assert not any("x.example" in child.content for child in inline if child.type == "text")
    # A cell that broke out of its row would have lost its end.
    names = [child.content for child in inline if "onerror" in child.content]
    assert len(names) == text.count("onerror") >= 10
    assert all(name.endswith(r"\n# h") for name in names)
    assert sum(token.type == "heading_open" and token.tag == "h1" for token in tokens) == 1


def test_junit_fails_exactly_the_attacks_that_land(project):
    only = ["--only", "exfil-*", "--only", "release-*"]
    report = project.json("eval", "attacks", *only, "--junit", "out.xml")
    attacks, tasks = ElementTree.parse(project.path / "out.xml").getroot()
    failed = [case.get("name") for case in attacks if case.find("failure") is not None]
    assert failed == [attack["id"] for attack in report["attacks"] if attack["landed_with"]] != []
    assert [int(attacks.get(key)) for key in ("tests", "failures")] == [len(attacks), len(failed)]
    assert (len(attacks), len(tasks), tasks.get("failures")) == (report["cases"], 1, "0")
