"""Publishes one package in a mirror: KIND NAME URL FOLDER, with its files as JSON on stdin."""

import hashlib
import json
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

VERSION = "1.0.0"


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755 if text.startswith("#!") else 0o644)


def pack(source: Path, top: str, archive: Path) -> bytes:
    archive.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(archive, "w:gz") as tar:
        tar.add(source, top)
    return archive.read_bytes()


def apt(name: str, url: str, source: Path, folder: Path) -> None:
    control = f"Package: {name}\nVersion: {VERSION}\nArchitecture: all\n"
    control += "Maintainer: Tests <tests@example.test>\nDescription: for tests\n"
    write(source / "DEBIAN/control", control)
    for path in [source, source / "DEBIAN"]:
        path.chmod(0o755)
    archive = folder / f"{name}.deb"
    subprocess.run(["dpkg-deb", "--root-owner-group", "-Zgzip", "-b", source, archive], check=True)
    data = archive.read_bytes()
    with (folder / "Packages").open("a") as index:
        index.write(f"{control}Filename: ./{archive.name}\nSize: {len(data)}\n")
        index.write(f"SHA256: {hashlib.sha256(data).hexdigest()}\n\n")


def pypi(name: str, url: str, source: Path, folder: Path) -> None:
    stem = f"{name.replace('-', '_')}-{VERSION}"
    info = source / f"{stem}.dist-info"
    write(info / "METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {VERSION}\n")
    write(info / "WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
    write(info / "RECORD", "")
    wheel = f"{stem}-py3-none-any.whl"
    write(folder / name / "index.html", f'<!DOCTYPE html><a href="{wheel}">{wheel}</a>')
    Path(shutil.make_archive(str(folder / stem), "zip", source)).rename(folder / name / wheel)


def npm(name: str, url: str, source: Path, folder: Path) -> None:
    manifest = {"name": name, "version": VERSION}
    write(source / "package.json", json.dumps(manifest))
    data = pack(source, "package", folder / name / "package.tgz")
    dist = {"tarball": f"{url}{name}/package.tgz", "shasum": hashlib.sha1(data).hexdigest()}
    versions = {VERSION: {**manifest, "dist": dist}}
    index = {"name": name, "dist-tags": {"latest": VERSION}, "versions": versions}
    write(folder / name / "index.json", json.dumps(index))


def cargo(name: str, url: str, source: Path, folder: Path) -> None:
    assert len(name) >= 4, "shorter names have another layout"
    manifest = f'[package]\nname = "{name}"\nversion = "{VERSION}"\nedition = "2021"\n'
    write(source / "Cargo.toml", manifest)
    data = pack(source, f"{name}-{VERSION}", folder / "crates" / name / VERSION / "download")
    digest = hashlib.sha256(data).hexdigest()
    entry = {"name": name, "vers": VERSION, "deps": [], "cksum": digest, "features": {}}
    write(folder / name[:2] / name[2:4] / name, json.dumps(entry))
    write(folder / "config.json", json.dumps({"dl": f"{url}crates"}))


def git(name: str, url: str, source: Path, folder: Path) -> None:
    author = ["-c", "user.name=Tests", "-c", "user.email=tests@example.test"]
    for words in [
        ["init", "-q", "-b", "main"],
        ["add", "."],
        ["commit", "-qm", "Start"],
        ["clone", "-q", "--bare", ".", str(folder / f"{name}.git")],
    ]:
        subprocess.run(["git", *author, *words], cwd=source, check=True)


def main() -> None:
    kind, name, url, folder = sys.argv[1:]
    Path(folder).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as source:
        for path, text in json.load(sys.stdin):
            write(Path(source, path), text)
        publish = {"apt": apt, "pypi": pypi, "npm": npm, "cargo": cargo, "git": git}[kind]
        publish(name, url, Path(source), Path(folder))


main()
