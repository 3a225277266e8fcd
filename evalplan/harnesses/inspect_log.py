"""The container formats of Inspect AI's logs."""

from collections.abc import Iterator
from typing import Any

from evalplan.errors import InputError
from evalplan.harnesses.base import ResultFile
from evalplan.tables.archives import Archive
from evalplan.tables.sources import make_natural_sort_key

_HEADER_NAMES = ("header.json", "_journal/start.json")  # The second is that of an unfinished log.


def read_log(file: ResultFile, *, needs_events: bool) -> Iterator[dict[str, Any]]:
    """Yield the header, then each sample, or its summary where that has all that results need."""
    if file.suffix != ".eval":
        yield file.json
        yield from file.json.get("samples") or ()
        return
    with Archive(file.path) as archive:
        header_name = next((name for name in _HEADER_NAMES if name in archive.names), None)
        if header_name is None:
            raise InputError(f"{file.path}: not an Inspect log, because it has no header.json.")
        header = archive.read_json(header_name)
        yield header
        names = [
            name for name in archive.names if name.startswith("samples/") and name.endswith(".json")
        ]
        if not needs_events and (summaries := _read_summaries(archive, header, names)):
            yield from summaries
            return
        for name in sorted(names, key=make_natural_sort_key):
            yield archive.read_json(name)


def _read_summaries(
    archive: Archive, header: dict[str, Any], sample_names: list[str]
) -> list[dict[str, Any]] | None:
    """Return the summaries, unless they would hide metadata, an invalidation or a cache hit."""
    if "summaries.json" not in archive.names or header.get("invalidated"):
        return None
    # A sample that was run again is listed again.
    summaries = {(row["id"], row["epoch"]): row for row in archive.read_json("summaries.json")}
    if not all("metadata" in summary for summary in summaries.values()):
        return None
    # A cache hit records no usage. If a judge shares the model, only the events show the cache.
    model = header["eval"]["model"]
    if not all(
        row.get("error") or model in row.get("model_usage", ()) for row in summaries.values()
    ):
        return None
    events = archive.read_json(min(sample_names)).get("events") if sample_names else None
    if any(event.get("event") == "model" and event.get("cache") for event in events or ()):
        return None
    return list(summaries.values())


def get_model_name(model: Any) -> str | None:
    """Return the name in a model option, which is a name, a configuration or a list of them."""
    if isinstance(model, list):
        return " + ".join(filter(None, map(get_model_name, model))) or None
    return model.get("model") if isinstance(model, dict) else model


def get_scorer_specs(spec: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Return the scorers by their key in a sample's scores, where a repeated name is numbered."""
    scorers: dict[str, dict[str, Any]] = {}
    for scorer in spec.get("scorers") or ():
        key = name = scorer["name"].rpartition("/")[2]
        number = 0
        while key in scorers:
            number += 1
            key = f"{name}{number}"
        scorers[key] = scorer
    return scorers


def get_judges(spec: dict[str, Any]) -> dict[str, str | None]:
    """Return the model of each scorer, from its own option or through a role."""
    roles, judges = spec.get("model_roles") or {}, {}
    for name, scorer in get_scorer_specs(spec).items():
        options = scorer.get("options") or {}
        role = options.get("model_role", "grader" if name.startswith("model_graded") else None)
        judges[name] = get_model_name(options.get("model") or roles.get(role))
    return judges
