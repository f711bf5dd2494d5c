"""Real test suites, in each of which the one test that `FAIL_AT` numbers fails."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

ERROR = "the ledger is off by one"


@dataclass(frozen=True)
class Suite:
    files: dict[str, str]
    command: list[str]
    tests: int

    def run(self, project, fail_at):
        """All that the runner prints, and the name of the test that has failed."""
        for name, text in self.files.items():
            if not (project.path / name).exists():
                project.write(name, text)
        rustup = os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup"))
        user = project.with_env(
            FAIL_AT=str(fail_at), RUSTUP_HOME=rustup, npm_config_update_notifier="false"
        )
        done = user.run("bash", "-c", '"$@" 2>&1', "-", *self.command, status=None)
        assert done.returncode != 0 and ERROR in done.stdout, done.stdout[-2000:]
        return done.stdout, f"case_{fail_at:04}"


def suites(tests):
    """Each test also prints what looks like an error, as tests of error handling do."""
    numbers = range(tests)
    pytest = f"""
import os, pytest
@pytest.mark.parametrize("n", range({tests}), ids="case_{{:04}}".format)
def test_ledger(n):
    print(f"ERROR retrying request {{n}}")
    assert n != int(os.environ["FAIL_AT"]), "{ERROR}"
"""
    rust = "".join(f"#[test] fn case_{n:04}() {{ check({n}) }}\n" for n in numbers)
    rust += f"""fn check(n: u32) {{
    println!("ERROR retrying request {{n}}");
    assert_ne!(n.to_string(), std::env::var("FAIL_AT").unwrap(), "{ERROR}");
}}"""
    node = f"""
const test = require("node:test"), assert = require("node:assert");
for (let n = 0; n < {tests}; n++) test(`case_${{String(n).padStart(4, "0")}}`, () => {{
  console.log(`Error: retrying request ${{n}}`);
  assert.ok(n != process.env.FAIL_AT, "{ERROR}");
}});
"""
    go = f"""package ledger
import ("fmt"; "os"; "testing")
func TestLedger(t *testing.T) {{
    for n := 0; n < {tests}; n++ {{
        t.Run(fmt.Sprintf("case_%04d", n), func(t *testing.T) {{
            t.Logf("error: retrying request %d", n)
            if fmt.Sprint(n) == os.Getenv("FAIL_AT") {{ t.Error("{ERROR}") }}
        }})
    }}
}}
"""
    manifest = '[package]\nname = "ledger"\nversion = "0.1.0"\nedition = "2021"\n[workspace]\n'
    package = '{"scripts": {"test": "node --test ledger.test.js"}}'
    return {
        "pytest": Suite(
            {"test_ledger.py": pytest},
            [sys.executable, "-m", "pytest", "-vs", "--color=yes", "--disable-plugin-autoload"],
            tests,
        ),
        "cargo": Suite(
            {"Cargo.toml": manifest, "src/lib.rs": rust},
            ["cargo", "test", "--offline", "--lib", "--", "--nocapture"],
            tests,
        ),
        "npm": Suite({"package.json": package, "ledger.test.js": node}, ["npm", "test"], tests),
        "go": Suite(
            {"go.mod": "module ledger\ngo 1.19\n", "ledger_test.go": go},
            ["go", "test", "-v", "-vet=off"],
            tests,
        ),
    }
