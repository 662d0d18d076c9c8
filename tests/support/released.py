"""The files that released versions of nelcraft stored."""

import hashlib
import json
import tarfile

from nelcraft.base.locations import cache_dir
from tests.support.command import REPOSITORY

RELEASED = REPOSITORY / "tests" / "project" / "released"
# The launcher's config names the user, so a job is found again only under this value of USER.
USER = "someone"


def unpack_study(name, project, server):
    """A stored study, as if its release had run it in `project` against the models at `server` (HOST:PORT).

    The archive has placeholders for these and for the cache. A study also keeps hashes of texts that hold them, so
    the archive's hashes.json has the text behind each such hash. Without new hashes the study would count as moved.
    """
    places = {"@PROJECT@": str(project.resolve()), "@CACHE@": str(cache_dir()), "@SERVER@": server}
    with tarfile.open(RELEASED / name) as archive:
        files = {member.name: archive.extractfile(member).read() for member in archive}
    texts = json.loads(files.pop("hashes.json"))
    hashes = {old: hashlib.sha256(replaced(text.encode(), places)).hexdigest()[:16] for old, text in texts.items()}
    for stored, content in files.items():
        path = project / replaced(stored.encode(), hashes).decode()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(replaced(content, hashes | places))


def replaced(content, replacements):
    for old, new in replacements.items():
        content = content.replace(old.encode(), new.encode())
    return content
