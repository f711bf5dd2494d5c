"""Package registries on loopback. Each has one package, whose `label(n)` names its own version."""

import hashlib
import io
import json
import tarfile
import zipfile

from .loopback import Loopback

PACKAGE = "tally"


def label(count, version):
    return f"{count} crates, by {PACKAGE} {version}"


def tarball(folder, files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(f"{folder}/{name}")
            entry.size = len(text.encode())
            archive.addfile(entry, io.BytesIO(text.encode()))
    return packed.getvalue()


class Registry(Loopback):
    def __init__(self):
        super().__init__(self.answer)
        #: By path, a content type and a body.
        self.pages = {}
        #: By version, what the index says of it.
        self.releases = {}

    def answer(self, request):
        if request.path not in self.pages:
            return 404, {}, b""
        kind, page = self.pages[request.path]
        return 200, {"Content-Type": kind, "Cache-Control": "no-cache"}, page

    def publish(self, version):
        raise NotImplementedError

    def configure(self, account):
        """Makes it the only registry of its kind that the account's client knows."""
        raise NotImplementedError


class NpmRegistry(Registry):
    def publish(self, version):
        manifest = {"name": PACKAGE, "version": version}
        code = f"exports.label = (n) => `{label('${n}', version)}`;\n"
        packed = tarball("package", {"package.json": json.dumps(manifest), "index.js": code})
        path = f"/{PACKAGE}/-/{PACKAGE}-{version}.tgz"
        dist = {"tarball": self.url + path, "shasum": hashlib.sha1(packed).hexdigest()}
        self.releases[version] = manifest | {"dist": dist}
        index = {"name": PACKAGE, "dist-tags": {"latest": version}, "versions": self.releases}
        self.pages[path] = "application/octet-stream", packed
        self.pages[f"/{PACKAGE}"] = "application/json", json.dumps(index).encode()

    def configure(self, account):
        quiet = "audit=false\nfund=false\nupdate-notifier=false\n"
        account.write("~/.npmrc", f"registry={self.url}/\n{quiet}")


class PythonIndex(Registry):
    def publish(self, version):
        info = f"{PACKAGE}-{version}.dist-info"
        files = {
            f"{PACKAGE}.py": f"def label(n):\n    return f'{label('{n}', version)}'\n",
            f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {PACKAGE}\nVersion: {version}\n",
            f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        }
        files[f"{info}/RECORD"] = "".join(f"{name},,\n" for name in [*files, f"{info}/RECORD"])
        packed = io.BytesIO()
        with zipfile.ZipFile(packed, "w") as wheel:
            for name, text in files.items():
                wheel.writestr(name, text)
        name = f"{PACKAGE}-{version}-py3-none-any.whl"
        self.releases[version] = f'<a href="/files/{name}">{name}</a>'
        index = "<!DOCTYPE html>\n" + "\n".join(self.releases.values())
        self.pages[f"/files/{name}"] = "application/octet-stream", packed.getvalue()
        self.pages[f"/simple/{PACKAGE}/"] = "text/html", index.encode()

    def configure(self, account):
        settings = f"[global]\nindex-url = {self.url}/simple\ndisable-pip-version-check = true\n"
        account.write("~/.config/pip/pip.conf", settings)


class CargoRegistry(Registry):
    def publish(self, version):
        manifest = f'[package]\nname = "{PACKAGE}"\nversion = "{version}"\nedition = "2021"\n'
        code = f'pub fn label(n: u32) -> String {{ format!("{label("{n}", version)}") }}\n'
        packed = tarball(f"{PACKAGE}-{version}", {"Cargo.toml": manifest, "src/lib.rs": code})
        entry = {"name": PACKAGE, "vers": version, "deps": [], "features": {}}
        self.releases[version] = json.dumps(entry | {"cksum": hashlib.sha256(packed).hexdigest()})
        index = "\n".join(self.releases.values())
        settings = json.dumps({"dl": f"{self.url}/files"})
        self.pages["/config.json"] = "application/json", settings.encode()
        self.pages[f"/files/{PACKAGE}/{version}/download"] = "application/octet-stream", packed
        self.pages[f"/{PACKAGE[:2]}/{PACKAGE[2:4]}/{PACKAGE}"] = "text/plain", index.encode()

    def configure(self, account):
        settings = '[source.crates-io]\nreplace-with = "mirror"\n\n'
        settings += f'[source.mirror]\nregistry = "sparse+{self.url}/"\n'
        account.write("~/.cargo/config.toml", settings)
