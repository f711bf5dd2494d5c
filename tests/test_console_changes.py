"""The console's page of changes, in Chromium, over steps that a guarded agent has made."""

import re
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect
from support.proxy import Client
from support.workbench import Workbench, ran

MARKUP = "<img src=x onerror=window.hit=1>"
TOKEN = f"ghp_{'a1B2c3' * 6}"
API = "/api/operator/changes"
expect.set_options(timeout=20_000)


class Desk(Workbench):
    """Two prompts have led to three steps, and the person's server is running."""

    def __init__(self):
        super().__init__()
        self.coder = coder = self.agent(approves=True)
        coder.hook("UserPromptSubmit", prompt="Add pears.")
        ran(coder.edit("notes.txt", "apples", "pears"))
        coder.hook("UserPromptSubmit", prompt=f"Write two files. {MARKUP}")
        ran(coder.bash("echo one > a.txt; echo two > b.txt"))
        ran(coder.write(f"{MARKUP}.txt", f"{MARKUP}\u202e\n"))
        self.token = self.json("token", "create", "dana", "--operator")["token"]
        self.client = Client(self.serve_parchin()[0])

    def files(self):
        return [self.read(name) for name in ("notes.txt", "a.txt", "b.txt", f"{MARKUP}.txt")]

    def get(self, path="", **query):
        return self.client.send(f"{API}{path}?{urlencode(query)}", key=self.token)


@pytest.fixture
def desk():
    with Desk() as desk:
        yield desk


@pytest.fixture
def page(browser, desk):
    context = browser.new_context()
    page, problems = context.new_page(), []
    page.on("pageerror", lambda error: problems.append(error))
    page.goto(f"http://127.0.0.1:{desk.client.port}/console/#/changes")
    page.get_by_label("Operator’s token").fill(desk.token)
    page.keyboard.press("Enter")
    expect(step(page, 3)).to_be_visible()
    yield page
    assert not problems and page.evaluate("window.hit") is None
    context.close()


def step(page, number):
    return page.get_by_role("listitem", name=f"Step {number}", exact=True)


def press(page, name, *answers):
    """Presses a button of the page, and then one in each dialog that follows."""
    page.locator("main").get_by_role("button", name=name, exact=True).click()
    for answer in answers:
        page.get_by_role("dialog").get_by_role("button", name=answer, exact=True).click()


def test_steps_are_listed_under_their_prompts_and_diffs_are_text_without_secrets(page, desk):
    expect(page.get_by_role("heading", level=2)).to_have_text(
        [f"Write two files. {MARKUP}", "Add pears."]
    )
    expect(step(page, 1)).to_contain_text(re.compile(r"applied.*modified.*notes\.txt\+1−1"))
    desk.write("settings.py", f"token = '{TOKEN}'\ncolour = 'red'\n")
    ran(desk.coder.bash("sed -i s/red/blue/ settings.py"))
    expect(step(page, 4)).to_contain_text("settings.py")
    page.set_viewport_size({"width": 360, "height": 740})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360

    page.get_by_role("link", name="Diff of the turn of step 4").click()
    added = [f"+{MARKUP}\\u{{202e}}", "+one", "+two", "+colour = 'blue'"]
    expect(page.locator(".added")).to_have_text(added)
    expect(page.locator("main")).to_contain_text("token = '[parchin:redacted")
    assert TOKEN not in page.content() and page.locator("main img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 360

    page.get_by_role("link", name="All steps").click()
    page.get_by_role("link", name="Diff of the session of step 4").click()
    expect(page.locator(".added")).to_have_count(5)
    page.go_back()
    page.get_by_role("link", name="Diff of b.txt in step 2").click()
    expect(page.locator(".added")).to_have_text(["+two"])


def test_taking_back_a_file_a_step_a_turn_and_a_session(page, desk):
    whole = desk.files()
    press(page, "Take back step 3", "Cancel")
    press(page, "Take back a.txt in step 2", "Take back")
    expect(step(page, 2)).to_contain_text("partly undone")
    assert desk.files() == ["pears\n", None, "two\n", whole[3]]
    assert desk.json("log", "--kind", "sandbox")[-1]["author"] == "dana"

    press(page, "Take back the turn of step 3", "Take back")
    expect(step(page, 3)).to_contain_text("undone")
    assert desk.files() == ["pears\n", None, None, None]
    press(page, "Redo", "Redo")
    expect(step(page, 3)).to_contain_text("applied")
    assert desk.files() == ["pears\n", None, "two\n", whole[3]]

    press(page, "Keep step 3", "Keep")
    expect(step(page, 3)).to_contain_text("kept")
    press(page, "Take back the session of step 3", "Take back")
    expect(step(page, 1)).to_contain_text("undone")
    assert desk.files() == ["apples\n", None, None, whole[3]]


def test_an_undo_stops_at_the_persons_edit_until_they_decide(page, desk):
    dialog = page.get_by_role("dialog")
    for name in "a.txt", "notes.txt":
        desk.write(name, "mine\n")
    press(page, "Take back step 2", "Take back")
    expect(dialog.filter(has_text="changed since").get_by_role("listitem")).to_contain_text("a.txt")
    expect(dialog).to_have_count(1)
    expect(dialog.get_by_role("button", name="Cancel")).to_be_focused()
    assert desk.files()[1:3] == ["mine\n", "two\n"]
    dialog.get_by_role("button", name="Keep a.txt and take back the rest").click()
    expect(step(page, 2)).not_to_contain_text("applied")
    assert desk.files()[1:3] == ["mine\n", None]

    press(page, "Take back step 1", "Take back", "Overwrite and go on")
    expect(step(page, 1)).to_contain_text("undone")
    assert desk.read("notes.txt") == "apples\n"
    press(page, "Redo", "Redo")
    expect(step(page, 1)).to_contain_text("applied")
    assert desk.read("notes.txt") == "mine\n"


def test_a_step_in_doubt_is_taken_back_only_by_the_second_button(page, desk):
    arguments = {"file_path": str(desk.path("notes.txt")), "content": "plums\n"}
    desk.coder.hook("PreToolUse", tool_name="Write", tool_input=arguments, tool_use_id="cut")
    desk.write("notes.txt", "plums\n")
    desk.coder.hook("UserPromptSubmit", prompt="Stop.")
    expect(step(page, 4)).to_contain_text("cut off")
    press(page, "Take back step 4", "Take back")
    stopped = page.get_by_role("dialog").filter(has_text="cannot tell")
    expect(stopped).to_contain_text("notes.txt")
    assert desk.read("notes.txt") == "plums\n"
    stopped.get_by_role("button", name="None of it is mine").click()
    expect(step(page, 4)).to_contain_text("undone")
    assert desk.read("notes.txt") == "pears\n"


def test_only_an_operator_reaches_only_what_is_on_record(desk):
    project, whole = str(desk.project), desk.files()
    chosen = {"project": project, "step": 2}
    agent = desk.json("token", "create", "ann")["token"]
    for key in agent, None:
        assert desk.client.send(f"{API}/diff?{urlencode(chosen)}", key=key).status == 401
        assert desk.client.send(f"{API}/undo", {"changes": chosen}, key=key).status == 401

    assert desk.get("/projects").json == {"projects": [project]}
    histories = list((desk.state / "snapshots").iterdir())
    for folder in desk.home, f"{project}/.", f"{project}/../project", "":
        assert desk.get(project=folder).status == 404
    for wrong in {"file": ".env"}, {"file": "../project/a.txt"}, {"file": ""}, {"step": 99}:
        assert desk.get("/diff", **chosen | wrong).status == 404
        body = {"changes": chosen | wrong, "consent": "force"}
        assert desk.client.send(f"{API}/undo", body, key=desk.token).status == 404
    assert desk.files() == whole and list((desk.state / "snapshots").iterdir()) == histories
    assert desk.client.send(f"{API}/undo", {"changes": chosen}, key=desk.token).status == 200
    assert desk.read("a.txt") is None
