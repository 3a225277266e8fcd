"""A persistent cache of judge verdicts, keyed by a hash of everything that the judge sees."""

import hashlib
import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from evalplan.errors import InputError, check_count
from evalplan.recording.recorder import Recorder
from evalplan.recording.tokens import Tokens

CACHE_VERSION = 2
# A file stays at version 1 until a row has another field, so that branches with different
# versions of evalplan can share it.
_VERSION_1_FIELDS = {"input_tokens", "output_tokens", "cached_input_tokens", "cache_write_tokens"}
_APPLICATION_ID = int.from_bytes(b"evpl")
# Writes take milliseconds, so a longer wait for the lock means that its holder is stuck.
_LOCK_TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class Verdict:
    """The result of one criterion for one answer.

    Attributes:
        passed: True, False, or None for no verdict.
        reason: The judge's explanation, if one was stored.
        cached: Whether the verdict came from the verdict cache. Write it to the `cached` column
            of the runs table.

    Example:
        >>> from evalplan import recording
        >>> recording.Verdict(False, "No source is cited.")
        Verdict(passed=False, reason='No source is cited.', cached=False)
    """

    passed: bool | None
    reason: str = ""
    cached: bool = False


@dataclass(frozen=True, kw_only=True)
class VerdictKey:
    """The identity of a judge call: everything that the judge sees, and which judge it is.

    Args:
        example: The case's input, as text or JSON data.
        answer: The answer to grade, as text or JSON data.
        criterion: The text of the criterion, not its name.
        model: A fixed version of the judge model.
        rubric_version: Change it with the prompt template, output schema or sampling settings.
        sample: Distinguishes deliberate repeats of the judge on one answer.

    Attributes:
        digest: The SHA-256 of all the arguments.

    Example:
        >>> from evalplan import recording
        >>> key = recording.VerdictKey(
        ...     example="Hi", answer="Hello", criterion="Polite?", model="m-1", rubric_version="1"
        ... )
        >>> len(key.digest)
        64
    """

    example: Any
    answer: Any
    criterion: Any
    model: str
    rubric_version: str
    sample: int = 1
    digest: str = field(init=False)

    def __post_init__(self) -> None:
        for name, version in (("model", self.model), ("rubric_version", self.rubric_version)):
            if not isinstance(version, str) or not version.strip():
                raise InputError(f"`{name}` must be a nonempty string, not {version!r}.")
            if version.strip().lower().endswith("latest"):
                raise InputError(f"`{name}` must be a fixed version, not the alias {version!r}.")
        sample = check_count("sample", self.sample, min_value=0)
        parts = [self.example, self.answer, self.criterion, self.model, self.rubric_version, sample]
        try:
            # Keys are not sorted, because their order is part of the judge's prompt.
            text = json.dumps(parts, separators=(",", ":"))
        except (TypeError, ValueError) as error:
            raise InputError(
                f"`example`, `answer` and `criterion` must be text or JSON data: {error}."
            ) from None
        object.__setattr__(self, "digest", hashlib.sha256(text.encode()).hexdigest())


class VerdictCache:
    """A SQLite file of verdicts that threads and processes can share. It holds no prompts.

    Args:
        path: The file. It is created if it does not exist.
        recorder: Records each hit as a free call, so that the cost report shows the saving.

    Example:
        >>> from evalplan import recording
        >>> cache = recording.VerdictCache("verdicts.sqlite")
        >>> key = recording.VerdictKey(
        ...     example="Hi", answer="Hello", criterion="Polite?", model="m-1", rubric_version="1"
        ... )
        >>> cache.replay(key) or cache.store(key, True)
        Verdict(passed=True, reason='', cached=False)
        >>> cache.replay(key)
        Verdict(passed=True, reason='', cached=True)
    """

    def __init__(self, path: str | Path, recorder: Recorder | None = None) -> None:
        self.path, self.recorder = Path(path).absolute(), recorder
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self._open_transaction() as database:
            database.execute("BEGIN IMMEDIATE")
            if not database.execute("SELECT 1 FROM sqlite_master").fetchone():
                database.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
                database.execute("PRAGMA user_version = 1")
                database.execute(
                    "CREATE TABLE verdicts (key TEXT PRIMARY KEY, passed INTEGER NOT NULL, "
                    "reason TEXT NOT NULL, tokens TEXT NOT NULL) WITHOUT ROWID"
                )
            if database.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
                raise InputError(f"{path}: this database is not a verdict cache.")
            if (version := database.execute("PRAGMA user_version").fetchone()[0]) > CACHE_VERSION:
                raise InputError(f"{path}: cache version {version} needs a newer evalplan.")

    def replay(self, key: VerdictKey, *, criterion: str | None = None) -> Verdict | None:
        """Look up a verdict, and record a hit as a free judge call.

        Args:
            key: The judge call.
            criterion: The criterion's name, for the ledger.

        Returns:
            The stored verdict, or None on a miss.
        """
        with self._open_transaction() as database:
            query = "SELECT passed, reason, tokens FROM verdicts WHERE key = ?"
            row = database.execute(query, [key.digest]).fetchone()
        if row is None:
            return None
        passed, reason, tokens_json = row
        if self.recorder:
            tokens = Tokens(**json.loads(tokens_json))
            self.recorder.record("judge", key.model, tokens, criterion=criterion, status="cached")
        return Verdict(bool(passed), reason, cached=True)

    def store(
        self, key: VerdictKey, passed: bool | None, tokens: Tokens | None = None, reason: str = ""
    ) -> Verdict:
        """Store a fresh verdict, unless `key` already has one.

        Args:
            key: The judge call.
            passed: The verdict. None is never stored.
            tokens: The usage of the judge call, which each hit saves.
            reason: The judge's explanation.

        Returns:
            The fresh verdict.
        """
        if passed not in (True, False, None):
            raise InputError(f"`passed` must be True, False or None, not {passed!r}.")
        if passed is None:
            return Verdict(None, reason)
        columns = (tokens or Tokens()).to_columns()
        fields = {name: v for name, v in columns.items() if v or name in _VERSION_1_FIELDS}
        row = [key.digest, bool(passed), reason, json.dumps(fields)]
        with self._open_transaction() as database:
            database.execute("INSERT OR IGNORE INTO verdicts VALUES (?, ?, ?, ?)", row)
            if fields.keys() != _VERSION_1_FIELDS:
                database.execute(f"PRAGMA user_version = {CACHE_VERSION}")
        return Verdict(bool(passed), reason)

    @contextmanager
    def _open_transaction(self) -> Iterator[sqlite3.Connection]:
        # A new connection for each transaction is safe in any thread and after a fork.
        try:
            database = sqlite3.connect(self.path, timeout=_LOCK_TIMEOUT_SECONDS)
            with closing(database), database:
                yield database
        except sqlite3.DatabaseError as error:
            raise InputError(f"{self.path}: cannot use the verdict cache: {error}.") from None
