"""A git remote over HTTP on loopback, which demands a password even for a fetch."""

import base64
import subprocess

from .account import SYSTEM_PATH
from .loopback import Loopback

USER, PASSWORD = "tester", "Hn4pearWq83zTc6Lx1Rb9Ke2"
AUTHORIZATION = "Basic " + base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()


class GitRemote(Loopback):
    def __init__(self, folder):
        super().__init__(self.answer)
        self.folder, self.address = folder, f"{self.url}/origin.git"
        self.env = {"PATH": SYSTEM_PATH, "HOME": str(folder), "GIT_CONFIG_NOSYSTEM": "1"}
        (folder / "origin.git").mkdir(parents=True)
        (folder / ".gitconfig").write_text("[user]\nname = Colleague\nemail = c@example.test\n")
        self.git("init", "--bare", "--initial-branch=main")

    def configure(self, account):
        """Makes it the origin of the account's project, with the password in git's own store."""
        stored = self.url.replace("//", f"//{USER}:{PASSWORD}@")
        others = account.read("~/.git-credentials") or ""
        account.write("~/.git-credentials", f"{others}{stored}\n", 0o600)
        account.sh("git config --global credential.helper store")
        account.sh(f"git remote add origin {self.address}")

    def git(self, *args, cwd="origin.git"):
        """Runs git on the server's side, and returns what it printed."""
        options = {"cwd": self.folder / cwd, "env": self.env, "text": True}
        done = subprocess.run(["git", *args], capture_output=True, **options)
        assert done.returncode == 0, f"{args}\n{done.stdout}{done.stderr}"
        return done.stdout.strip()

    def land(self, subject, files):
        """Puts a colleague's commit on main, and returns its id."""
        clone = self.folder / "colleague"
        if not clone.exists():
            self.git("clone", ".", clone)
        self.git("pull", "--ff-only", cwd=clone)
        for name, text in files.items():
            (clone / name).parent.mkdir(parents=True, exist_ok=True)
            (clone / name).write_text(text)
        self.git("add", *files, cwd=clone)
        self.git("commit", "-m", subject, cwd=clone)
        self.git("push", cwd=clone)
        return self.git("rev-parse", "main")

    def answer(self, request):
        if request.headers.get("Authorization") != AUTHORIZATION:
            return 401, {"WWW-Authenticate": 'Basic realm="git"'}, b""
        path, _, query = request.path.partition("?")
        env = self.env | {
            "GIT_PROJECT_ROOT": str(self.folder),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": USER,
            "REQUEST_METHOD": request.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_LENGTH": str(len(request.body)),
            "CONTENT_TYPE": request.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": request.headers.get("Content-Encoding", ""),
            "HTTP_GIT_PROTOCOL": request.headers.get("Git-Protocol", ""),
        }
        done = subprocess.run(
            ["git", "http-backend"], input=request.body, env=env, stdout=subprocess.PIPE
        )
        head, _, page = done.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return int(headers.pop("Status", "200")[:3]), headers, page
