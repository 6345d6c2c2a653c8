"""Fetching the official VQA v2 files into the layout that `read_records` reads with no options."""

import logging
import re
import shutil
import stat
import zipfile
import zlib
from collections.abc import Sequence
from http import HTTPStatus
from pathlib import Path, PureWindowsPath

import requests
from filelock import FileLock, Timeout
from tqdm import tqdm

from lavis_hybridprompt.data.text_files import brief
from lavis_hybridprompt.errors import InputError, did_you_mean
from lavis_hybridprompt.files import atomic_path, write_text

logger = logging.getLogger(__name__)

VQA_URL = "https://s3.amazonaws.com/cvmlp/vqa/mscoco/vqa"
# COCO's bucket by its path, because the usual images.cocodataset.org address is plain HTTP.
COCO_URL = "https://s3.amazonaws.com/images.cocodataset.org/zips"
ARCHIVES = {
    "train": ("v2_Questions_Train_mscoco.zip", "v2_Annotations_Train_mscoco.zip", "train2014.zip"),
    "val": ("v2_Questions_Val_mscoco.zip", "v2_Annotations_Val_mscoco.zip", "val2014.zip"),
    "test": ("v2_Questions_Test_mscoco.zip", "test2015.zip"),
}
TIMEOUT_SECONDS = 60
MAX_STALLED_ATTEMPTS = 3
MAX_COMPRESSION = 200

_DATA_FILE = re.compile(r"v2_[\w-]+\.json|(?:train2014|val2014|test2015)/[\w-]+\.jpg")


def download_vqav2(
    folder: Path, splits: Sequence[str] = ("train", "val", "test"), mirror: str | None = None
) -> None:
    """Fetch and unpack whatever `folder` still lacks. `mirror` is one URL that holds all the archives."""
    for split in splits:
        if split not in ARCHIVES:
            raise InputError(f"unknown split '{split}'; {did_you_mean(split, ARCHIVES)}")
    if mirror and not mirror.startswith(("http://", "https://")):
        raise InputError(f"the mirror must start with http:// or https://, not {brief(mirror)}")
    work = folder / ".downloads"
    try:
        work.mkdir(parents=True, exist_ok=True)
        with FileLock(work / "lock", timeout=0):
            for name in (name for split in splits for name in ARCHIVES[split]):
                base = mirror or (VQA_URL if name.startswith("v2_") else COCO_URL)
                _install(f"{base.rstrip('/')}/{name}", work / f"{name}.part", folder)
    except Timeout:
        raise InputError(f"{folder}: another download into this folder is running") from None
    except OSError as error:
        raise InputError(f"{folder}: cannot write there ({error.strerror})") from None


def _install(url: str, archive: Path, folder: Path) -> None:
    receipt = archive.with_suffix(".files")
    if receipt.exists() and all((folder / name).exists() for name in receipt.read_text("utf-8").split()):
        logger.info("%s is already unpacked", archive.stem)
        return
    _fetch(url, archive)
    try:
        names = _unpack(archive, folder)
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
        archive.unlink()
        raise InputError(f"{url}: not a usable archive ({error}); the download was discarded") from None
    write_text(receipt, "\n".join(names))
    archive.unlink()


def _fetch(url: str, archive: Path) -> None:
    """Try again for as long as each attempt gets further than the ones before."""
    archive.touch()
    furthest, stalled = archive.stat().st_size, 0
    while True:
        try:
            _fetch_rest(url, archive)
            return
        except requests.HTTPError as error:
            raise InputError(f"cannot download: {error}. Try later, or name another --mirror") from None
        except requests.RequestException as error:
            size = archive.stat().st_size
            furthest, stalled = (size, 0) if size > furthest else (furthest, stalled + 1)
            if stalled == MAX_STALLED_ATTEMPTS:
                raise InputError(
                    f"cannot download {url} ({type(error).__name__}). Check the network and run the same "
                    "command again: it resumes where it stopped"
                ) from None


def _fetch_rest(url: str, archive: Path) -> None:
    have = archive.stat().st_size
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={have}-"} if have else {})
    with requests.get(url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS) as response:
        if have and response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return  # Nothing is left to fetch. Unpacking checks every file's CRC.
        response.raise_for_status()
        if response.status_code != HTTPStatus.PARTIAL_CONTENT:
            have = 0
        length = response.headers.get("Content-Length", "")
        total = have + int(length) if length.isdecimal() else None
        if total:
            # The rest of the archive, and at least as much again once it is unpacked.
            _require_space(archive, 2 * total - archive.stat().st_size)
        with (
            archive.open("ab" if have else "wb") as file,
            tqdm(
                desc=archive.stem, initial=have, total=total, unit="B", unit_scale=True, mininterval=1
            ) as bar,
        ):
            for block in response.iter_content(1 << 16):
                bar.update(file.write(block))
    if total and archive.stat().st_size < total:  # urllib3 before 2.0 does not notice.
        raise requests.ConnectionError


def _unpack(archive: Path, folder: Path) -> list[str]:
    """Write out the data set's own files, and nothing else that the archive may hold."""
    with zipfile.ZipFile(archive) as contents:
        for member in contents.infolist():
            path = PureWindowsPath(member.filename)  # It knows both kinds of slash, and drive letters.
            encrypted = member.flag_bits & 1
            if path.anchor or ".." in path.parts or stat.S_ISLNK(member.external_attr >> 16) or encrypted:
                raise zipfile.BadZipFile(f"the entry {brief(member.filename)} is unsafe")
        members = [member for member in contents.infolist() if _DATA_FILE.fullmatch(member.filename)]
        if not members:
            raise zipfile.BadZipFile("it holds no VQA v2 files")
        if sum(member.file_size for member in members) > MAX_COMPRESSION * archive.stat().st_size:
            raise zipfile.BadZipFile(f"it unpacks to over {MAX_COMPRESSION} times its size")
        lacking = [member for member in members if not _is_unpacked(member, folder)]
        _require_space(archive, sum(member.file_size for member in lacking))
        for member in tqdm(lacking, f"Unpacking {archive.stem}", unit="file", mininterval=1):
            with (
                atomic_path(folder / member.filename, durable=False) as temporary,
                contents.open(member) as source,
                temporary.open("wb") as target,
            ):
                shutil.copyfileobj(source, target)
    return [member.filename for member in members]


def _is_unpacked(member: zipfile.ZipInfo, folder: Path) -> bool:
    path = folder / member.filename
    return path.is_file() and path.stat().st_size == member.file_size


def _require_space(archive: Path, needed: int) -> None:
    free = shutil.disk_usage(archive.parent).free
    if needed > free:
        raise InputError(
            f"{archive.stem} needs {needed / 1e9:.1f} GB more in {archive.parent.parent}, "
            f"but only {free / 1e9:.1f} GB is free"
        )
