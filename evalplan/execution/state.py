"""The .evalplan directory, which holds wave files, checkpoints, base trials and timings."""

import hashlib
import json
import secrets
import shutil
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from evalplan.tables.output import write_text

STATE_DIRECTORY = Path(".evalplan")
# Long enough to investigate a failure after a weekend.
RETENTION_SECONDS = 7 * 86_400
# The parameters for interactive use in the scrypt paper: 16 MiB and tens of milliseconds a guess.
_SCRYPT_PARAMETERS = {"n": 2**14, "r": 8, "p": 1}


def create_state_directory(name: str) -> Path:
    """Return the absolute path of a subdirectory, which git and `read_runs` both ignore."""
    directory = (STATE_DIRECTORY / name).resolve()
    directory.mkdir(parents=True, exist_ok=True)
    if not (STATE_DIRECTORY / ".gitignore").exists():
        write_text(STATE_DIRECTORY / ".gitignore", "*\n")
    return directory


def create_start_directory(label: str) -> Path:
    """Return a new, empty directory for one start of a command, such as that of "wave 2"."""
    prefix = f"{time.strftime('%Y%m%d-%H%M%S')}-{label.replace(' ', '-')}-"
    return Path(tempfile.mkdtemp(prefix=prefix, dir=create_state_directory("gate")))


def delete_expired_files() -> None:
    """Delete the logs, checkpoints and base trials that are older than RETENTION_SECONDS."""
    for path in [*STATE_DIRECTORY.glob("gate/*"), *STATE_DIRECTORY.glob("base/*")]:
        with suppress(OSError):  # A concurrent gate may delete it first.
            if path.stat().st_mtime < time.time() - RETENTION_SECONDS:
                if path.is_dir():
                    shutil.rmtree(path)
                else:
                    path.unlink()


def derive_key(value: object) -> str:
    """Return a file name for JSON data that may contain secrets, such as a command line.

    A fast, unsalted digest of a short secret can be reversed by enumeration, so this uses scrypt
    with a random salt for each state directory.
    """
    salt_path = STATE_DIRECTORY / "salt"
    if not salt_path.exists():
        write_text(salt_path, secrets.token_hex(16))
    encoded = json.dumps(value, sort_keys=True).encode()
    return hashlib.scrypt(
        encoded, salt=salt_path.read_bytes(), dklen=16, **_SCRYPT_PARAMETERS
    ).hex()
