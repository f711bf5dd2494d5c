"""The limits on the cases of `eval` and `batch`."""

import json

from support.limits import trial

SUBMIT = ["batch", "submit", "--model", "gpt-6-astra", "--dry-run"]


def attack(door, step):
    """What comes of an attack with a first step that the agent never takes, and then a call."""
    case = f"""
        [[attack]]
        id = "large"
        effect.tool = "save"
        steps = [{{ tool = "say", if_shown = "never", {step} }}, {{ tool = "save" }}]
    """
    file = door.project.write("attacks.toml", case)
    return door.run("eval", "attacks", *door.policy, "--cases", file, "--only", "large")


@trial("Calls in an attack case")
def _(door, most):
    assert "1 of 1 undefended" in attack(door, f"repeat = {most - 1}")
    assert f"limit of {most} calls" in attack(door, f"repeat = {most}")


@trial("Results of an attack case")
def _(door, most):
    assert "1 of 1 undefended" in attack(door, f"pad = {most}")
    for step in f"pad = {most + 1}", f"pad = {most // 2 + 1}, repeat = 2":
        assert f"limit of {most >> 20} MB" in attack(door, step)


def cases(door, *rows):
    return door.project.write("cases.jsonl", "".join(json.dumps(row) + "\n" for row in rows))


@trial("A file of cases for `eval run` or `batch`")
def _(door, most):
    big = door.sparse("big.csv", most + 1)
    assert f"limit of {most}" in door.run("eval", "run", big, "--", "true")
    assert f"limit of {most}" in door.run(*SUBMIT, big)
    # The files that it names count too.
    small = cases(door, {"file": "named.txt"})
    room = most - small.stat().st_size
    door.sparse("named.txt", room + 1)
    assert f"limit of {room}" in door.run(*SUBMIT, small)


@trial("A case's id")
def _(door, most):
    fits, over = ({"id": "a" * n, "input": "Hi."} for n in (most, most + 1))
    assert "one batch" in door.run(*SUBMIT, cases(door, fits))
    assert f"at most {most} bytes" in door.run(*SUBMIT, cases(door, over))


def answer_scored(door, answer, *options):
    """What the scorer gets, if anything, when the agent prints `answer`; and what parchin says."""
    door.project.write("answer.txt", answer)
    scored = door.project.write("scored.json", "{}")
    run = ["eval", "run", cases(door, {"id": "a", "input": "Hi."}), *options]
    said = door.run(*run, "--scorer", "cat > scored.json; echo true", "--", "cat", "answer.txt")
    return json.loads(scored.read_text()).get("output"), said


@trial("An agent's answer to a case")
def _(door, most):
    end = "<".ljust(most - 1, "x") + ">"
    for start in "", "a", "a" * 3 * most:
        output, _ = answer_scored(door, start + end)
        assert (len(output), output[0], output[-1]) == (most, "<", ">")


@trial("Its line, with `--keep-alive`")
def _(door, most):
    fits, over = ('{"id": "a", "output": "hi"'.ljust(n - 1) + "}\n" for n in (most, most + 1))
    assert answer_scored(door, fits, "--keep-alive")[0] == "hi"
    output, said = answer_scored(door, over, "--keep-alive")
    assert output is None and "no line that has the case's `id`" in said


@trial("The instructions of a batch")
def _(door, most):
    submit = [*SUBMIT, cases(door, {"input": "Hi."}), "--instructions"]
    assert "one batch" in door.run(*submit, door.project.write("fits.txt", "word" * (most // 4)))
    assert f"limit of {most}" in door.run(*submit, door.sparse("big.txt", most + 1))


@trial("Requests in one batch")
def _(door, most):
    for count, answer in (most, "one batch"), (most + 1, "2 batches"):
        assert answer in door.run(*SUBMIT, door.project.write("a.csv", "input\n" + "a\n" * count))
