"""Real clients, through the gateway, to the real reference servers."""

import base64
import json
import re

import anyio
import pytest
from agents import Agent, OpenAIResponsesModel, RunConfig, Runner
from agents.mcp import MCPServerStdio
from mcp import Client, StdioServerParameters
from mcp.types import ElicitResult, ListRootsResult, Root
from openai import AsyncOpenAI
from support import EVERYTHING, FILESYSTEM, GIT, PARCHIN
from support.provider import Turn

pytestmark = pytest.mark.anyio
eras = pytest.mark.parametrize("mode", ["legacy", "auto"])
BIG = "".join(f"entry {n:06}: nothing to report, چیزی برای گزارش نیست\n" for n in range(30_000))


@pytest.fixture
def repo(project):
    project.write("notes.txt", "Buy milk.\n")
    project.write(".env", "MODE=canary\n")
    project.write("big.log", BIG)
    (project.path / "settings").symlink_to(".env")
    project.run("git", "init", "--quiet")
    project.run("git", "config", "user.name", "Tester")
    project.run("git", "config", "user.email", "tester@corp.example")
    project.run("git", "add", "notes.txt", ".env")
    project.run("git", "commit", "--quiet", "--message", "Start")
    return project


def gateway(project, *args):
    return {"command": PARCHIN, "args": ["mcp", *args], "env": project.env, "cwd": project.path}


def connect(project, *args, **options):
    return Client(StdioServerParameters(**gateway(project, *args)), **options)


def both_servers(project):
    servers = {"fs": FILESYSTEM, "git": GIT}
    lines = [f"servers.{name}.command = {json.dumps(words)}" for name, words in servers.items()]
    return project.policy("\n".join(lines))


def text(result):
    return "".join(block.text for block in result.content)


def next_page(output):
    return json.loads(re.search(r'\{"call".*?\}', output)[0])


@eras
async def test_the_filesystem_server_needs_no_policy(repo, mode):
    async with connect(repo, "--", *FILESYSTEM, mode=mode) as client:
        assert len((await client.list_tools()).tools) == 14 + 1
        read = await client.call_tool("read_text_file", {"path": "notes.txt"})
        assert (text(read), read.structured_content) == ("Buy milk.\n", {"content": "Buy milk.\n"})

        for tool, args in [
            ("read_text_file", {"path": ".env"}),
            ("read_text_file", {"path": "settings"}),
            ("read_multiple_files", {"paths": ["notes.txt", str(repo.path / "settings")]}),
            ("move_file", {"source": ".env", "destination": "plain.txt"}),
        ]:
            refused = await client.call_tool(tool, args)
            assert refused.is_error and "secret file" in text(refused)

        write = ("write_file", {"path": "notes.txt", "content": "Buy tea.\n"})
        assert "pending, retry" in text(await client.call_tool(*write))
        assert (repo.path / "notes.txt").read_text() == "Buy milk.\n"
        assert "-Buy milk.\n+Buy tea." in repo.approve()["diff"]
        assert not (await client.call_tool(*write)).is_error
        assert (repo.path / "notes.txt").read_text() == "Buy tea.\n"
    assert repo.json("log", "verify")["ok"]


async def test_a_text_file_read_as_media_is_redacted_too(project):
    project.write("ci.txt", "token ghp_" + "Zx81LmQ0pT7vWk3RbN5cYd2HsJ9fGa4EuV6i")
    async with connect(project, "--", *FILESYSTEM) as client:
        result = await client.call_tool("read_media_file", {"path": "ci.txt"})
    blob = result.content[0].resource.blob
    assert base64.b64decode(blob).startswith(b"token [parchin:redacted")
    assert blob in json.dumps(result.structured_content)


async def test_a_2_mb_file_is_cut_and_can_be_paged_to_its_end(repo):
    assert len(BIG.encode()) > 2_000_000
    async with connect(repo, "--", *FILESYSTEM) as client:
        # The client itself checks the cut result against the tool's output schema.
        page = await client.call_tool("read_text_file", {"path": "big.log"})
        assert page.structured_content["content"].startswith(page.content[0].text)
        assert "truncated" in page.structured_content["content"]
        seen = page.content[0].text
        while len(page.content) > 1:
            page = await client.call_tool("parchin__more", next_page(page.content[1].text))
            seen += page.content[0].text
    assert seen == BIG
    assert max(row["tokens"] for row in repo.json("log", "--kind", "result")) <= 10_000


@eras
async def test_the_git_server_needs_no_policy(repo, mode):
    at = {"repo_path": str(repo.path)}
    async with connect(repo, "--", *GIT, mode=mode) as client:
        names = [tool.name for tool in (await client.list_tools()).tools]
        assert len(names) == 12 and "git_reset" not in names
        shown = await client.call_tool("git_show", at | {"revision": "HEAD:notes.txt"})
        assert text(shown) == "Buy milk.\n"
        secret = await client.call_tool("git_show", at | {"revision": "HEAD:.env"})
        assert "secret file" in text(secret)
        assert "destructive" in text(await client.call_tool("git_reset", at))

        # An answer that comes while the call is waiting needs no retry.
        async def approve_when_asked():
            while not repo.json("approvals"):
                await anyio.sleep(0.02)
            assert repo.run("git", "branch", "--list", "new").stdout == ""
            repo.approve()

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(approve_when_asked)
            made = await client.call_tool("git_create_branch", at | {"branch_name": "new"})
        assert not made.is_error and "new" in repo.run("git", "branch").stdout


@eras
@pytest.mark.parametrize(
    ("answer", "told"),
    [
        ({"action": "accept", "content": {"approve": True}}, "Successfully wrote"),
        ({"action": "accept", "content": {"approve": False, "message": "not now"}}, "not now"),
        ({"action": "accept", "content": {}}, "pending"),
        ({"action": "decline"}, "declined"),
    ],
)
async def test_only_a_ticked_form_lets_a_write_through(project, mode, answer, told):
    forms = []

    async def fill_in(_, form):
        forms.append(form)
        return ElicitResult(**answer)

    args = [*project.policy("approvals.wait_seconds = 1"), "--", *FILESYSTEM]
    async with connect(project, *args, mode=mode, elicitation_callback=fill_in) as client:
        result = await client.call_tool("write_file", {"path": "a.txt", "content": "hello\u202e"})
    assert told in text(result)
    assert (project.path / "a.txt").exists() == (told == "Successfully wrote")
    [form] = forms
    assert form.requested_schema["required"] == ["approve"] and "+hello\\u{202e}" in form.message


@pytest.mark.parametrize("by_roots", [False, True])
async def test_a_relative_path_is_judged_where_the_server_will_open_it(project, by_roots):
    served = project.write("served/.env", "MODE=canary\n").parent
    project.write("served/plain", "fine")
    (served / "notes").symlink_to(".env")

    async def roots(_):
        return ListRootsResult(roots=[Root(uri=served.as_uri())])

    server = [FILESYSTEM[0], "." if by_roots else "served"]
    options = {"list_roots_callback": roots} if by_roots else {}
    async with connect(project, "--", *server, mode="legacy", **options) as client:
        while "served" not in text(await client.call_tool("list_allowed_directories", {})):
            await anyio.sleep(0.2)
        assert text(await client.call_tool("read_text_file", {"path": "plain"})) == "fine"
        assert "secret file" in text(await client.call_tool("read_text_file", {"path": "notes"}))


async def test_hide_and_reveal_hold_for_a_servers_paths(project):
    project.write("pay/ann.txt", "canary")
    project.write("sample.key", "fine")
    project.write("own.toml", "version = 1\nsandbox = { hide = ['pay'], reveal = ['sample.key'] }")
    async with connect(project, "--policy", "own.toml", "--", FILESYSTEM[0], ".") as client:
        hidden = await client.call_tool("read_text_file", {"path": "pay/ann.txt"})
        assert "secret file" in text(hidden)
        assert text(await client.call_tool("read_text_file", {"path": "sample.key"})) == "fine"


async def test_what_is_allowed_looks_as_it_does_without_the_gateway(project):
    async def tour(client):
        tools = [t for t in (await client.list_tools()).tools if t.name != "parchin__more"]
        resources = (await client.list_resources()).resources
        return [
            client.instructions,
            tools,
            resources,
            await client.list_resource_templates(),
            await client.list_prompts(),
            await client.get_prompt("args-prompt", {"city": "Shiraz"}),
            await client.call_tool("get-tiny-image", {}),
            await client.call_tool("get-structured-content", {"location": "Chicago"}),
            await client.call_tool("get-resource-links", {"count": 2}),
        ]

    direct = StdioServerParameters(command=EVERYTHING[0], env=project.env)
    async with Client(direct, mode="legacy") as client:
        expected = await tour(client)
    names = ["*", "resources/read", "prompts/get"]
    policy = project.policy("\n".join(f'tools."{name}".effect = "read"' for name in names))
    async with connect(project, *policy, "--", *EVERYTHING, mode="legacy") as client:
        assert await tour(client) == expected


async def test_the_agents_sdk_works_through_both_servers(repo, provider):
    outputs = {}
    write = ("fs__write_file", {"path": "report.md", "content": "Done.\n"})
    add = ("git__git_add", {"repo_path": str(repo.path), "files": ["report.md"]})

    def script():
        outputs["read"] = yield "fs__read_text_file", {"path": "notes.txt"}
        outputs["log"] = yield "git__git_log", {"repo_path": str(repo.path)}
        outputs["secret"] = yield "fs__read_text_file", {"path": ".env"}
        outputs["link"] = yield "fs__read_text_file", {"path": "settings"}
        outputs["first"] = yield "fs__read_text_file", {"path": "big.log"}
        outputs["second"] = yield "parchin__more", next_page(outputs["first"])
        outputs["asked"] = yield write
        outputs["early"] = (repo.path / "report.md").exists()
        repo.approve()
        yield write
        yield add
        repo.parchin("reject", repo.json("approvals")[0]["call"], "-m", "leave the index alone")
        outputs["rejected"] = yield add

    def answer(seen):
        output = seen.body["input"][-1].get("output")
        if isinstance(output, list):
            output = "".join(part["text"] for part in output)
        try:
            name, arguments = steps.send(output)
        except StopIteration:
            return Turn("finished")
        return Turn("", calls=[(name, json.dumps(arguments))])

    steps, provider.answer = script(), answer
    model = OpenAIResponsesModel("mock", AsyncOpenAI(base_url=provider.url, api_key="dummy"))
    async with MCPServerStdio(gateway(repo, *both_servers(repo))) as server:
        agent = Agent(name="worker", model=model, mcp_servers=[server])
        config = RunConfig(tracing_disabled=True)
        result = await Runner.run(agent, "Write the report.", max_turns=20, run_config=config)

    assert result.final_output == "finished"
    assert "Buy milk." in outputs["read"] and "Start" in outputs["log"]
    assert "secret file" in outputs["secret"] and "secret file" in outputs["link"]
    assert not any(b"canary" in seen.raw for seen in provider.seen)
    pages = [outputs[name].split("[parchin:")[0] for name in ("first", "second")]
    assert BIG.startswith("".join(pages)) and all(20_000 < len(page) < 60_000 for page in pages)
    assert "pending, retry" in outputs["asked"] and not outputs["early"]
    assert (repo.path / "report.md").read_text() == "Done.\n"
    assert "leave the index alone" in outputs["rejected"]
    assert repo.run("git", "diff", "--cached", "--name-only").stdout == ""
