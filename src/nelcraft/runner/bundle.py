"""The runner as one file that another Python can import: Gym's on this machine, or the job's on a cluster."""

import functools
import hashlib
import io
import zipfile

from nelcraft.base.locations import PACKAGE

# The rest of nelcraft that the runner imports. These need only the standard library and what Gym's environment has.
_SHARED = {
    ".": ("__init__",),
    "base": ("__init__", "documents", "env_file", "errors", "files", "key_forms", "pins", "redaction", "wording"),
    "model": ("__init__", "fields", "manifest"),
}


@functools.cache
def runner_bundle() -> tuple[str, bytes]:
    """Its name, which follows from its content, and the zip file."""
    own = [path for pattern in ("*.py", "*.toml") for path in (PACKAGE / "runner").rglob(pattern)]
    own += (PACKAGE / "stats").glob("*.py")
    own += (PACKAGE / package / f"{name}.py" for package, names in _SHARED.items() for name in names)
    stream, content = io.BytesIO(), hashlib.sha256()
    with zipfile.ZipFile(stream, "w") as archive:
        for path in sorted(own):
            name, text = path.relative_to(PACKAGE.parent).as_posix(), path.read_text(encoding="utf-8")
            archive.writestr(zipfile.ZipInfo(name), text, zipfile.ZIP_DEFLATED)
            content.update(f"{name}\0{text}\0".encode())
    return f"runner-{content.hexdigest()[:12]}.zip", stream.getvalue()
