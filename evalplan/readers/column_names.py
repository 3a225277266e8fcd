"""What the name of a column suggests that it holds: a run, a system, a metric or none of them."""

import re
from collections import Counter
from collections.abc import Sequence

from evalplan.readers.dates import MONTH_PATTERN
from evalplan.readers.summary_rows import is_summary_name

# LangSmith has feedback.NAME, Braintrust scores.NAME, and MLflow NAME/value or NAME/v1/score.
_MARKED_METRIC = re.compile(
    r"(?:feedback|scores)\.(.+)|(?!expected_)(.+?)(?:/v\d+)?/(?:value|score)"
)
_RUN = re.compile(
    rf"""
    ^(run|night(ly)?|build)(\b|_|\d)
    | ^(day|week|trial|attempt|rep(eat)?|iter(ation)?|epoch|seed)[\W_]?\d
    | ^(mon|tues?|wed(nes)?|thu(rs)?|fri|sat(ur)?|sun)(day)?$
    | ^[a-f\d]{{7,}}$  # A commit hash.
    | ^\d+[-/.]\d+[-/.]\d+
    | ^(\d+\W?)?{MONTH_PATTERN}(\W|\d|$)
    """,
    re.IGNORECASE | re.VERBOSE,
)
_SYSTEM = re.compile(
    r"""
    (?<![a-z])(
        (chat)?gpt|claude|sonnet|opus|haiku|gemini|gemma|(code|tiny)?llama|mi[sx]tral|qwen|deepseek
        |grok|phi|command|nova|kimi|glm|falcon|vicuna|olmo|granite
        |model|system|prompt|variant|agent|llm
    )(?![a-z])
    | ^o\d(-[a-z]|$)
    | (?<![a-z\d])\d+b$  # A count of parameters.
    """,
    re.IGNORECASE | re.VERBOSE,
)
_METRIC_WORD = re.compile(
    r"""
    (?!reference|confidence|latency|sentence|sequence|instance)
    .{3,}(ness|ility|vity|city|[ae]nc[ey]|ful)
    | (
        score|metric|check|grade|rating|match|judge|recall|precision|accuracy|similarity|quality
        |clarity|brevity|safety|validity|factuality|rougel?|bleu|chrf|meteor|bertscore|ndcg|mrr|hit
        |acc|em|correct|grounded|relevant|concise|coherent|complete|factual|accurate|polite|safe
        |valid|tone|style|format|grammar|citation|coverage|hallucination|bias|toxic|pass|passed
        |empathy|success|levenshtein|distance|wer|cer|perplexity
    )(e?s)?
    """,
    re.VERBOSE,
)
_LOWER_IS_BETTER = re.compile(
    r"toxic(ity)?|hallucinat(ion|ions|ed)|bias(ed)?|harmful(ness)?|malicious(ness)?|noise|distance"
    r"|wer|cer|perplexity|loss|violations?|leakage"
)
_DATASET_FIELD = re.compile(r"(inputs?|outputs?|reference|expected|metadata)\.")
_NEGATIONS = {"no", "non", "not", "free"}
_METADATA_WORDS = {
    "id", "ids", "index", "idx", "row", "unnamed", "latency", "duration", "time", "seconds", "ms",
    "token", "tokens", "cost", "usd", "price", "count", "length", "len", "temperature", "seed",
    "version", "release", "error", "errors", "bookmarked", "public", "year", "date", "turns",
    "weight", "confidence",
}  # fmt: skip
_RESPONSE_WORDS = {"response", "output", "outputs", "answer", "prediction", "completion"}
_TEXT_WORDS = _RESPONSE_WORDS | {
    "input", "inputs", "request", "question", "reference", "expected", "target", "truth", "note",
    "notes", "comment", "rationale", "reason", "reasoning", "explanation", "metadata", "tags",
    "contexts",
}  # fmt: skip


def split_words(name: str) -> list[str]:
    """Return the lower-case words of a name in snake case, camel case or prose, without digits."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def get_marked_metric(name: str) -> str | None:
    """Return the metric's own name if an evaluation tool's prefix or suffix marks it as one."""
    match = _MARKED_METRIC.fullmatch(name)
    return match and (match[1] or match[2])


def is_metric_name(name: str) -> bool:
    words = split_words(name)
    if not words or words[-1] in _METADATA_WORDS | {"rationale", "reason", "reasoning"}:
        return False
    return name.casefold() == "f1" or any(map(_METRIC_WORD.fullmatch, words))


def is_metadata_name(name: str) -> bool:
    """Return whether a column describes a trial, as its latency or its answer does."""
    if is_summary_name(name):
        return True
    has_word = is_text_name(name) or not _METADATA_WORDS.isdisjoint(split_words(name))
    return has_word and not is_metric_name(name) and not _RUN.search(name)


def is_text_name(name: str) -> bool:
    """Return whether a column holds a case's input, its answer or a comment."""
    # A word such as "answer" also starts the names of metrics, so only the last word counts.
    return not _TEXT_WORDS.isdisjoint(split_words(name)[-1:]) or bool(_DATASET_FIELD.match(name))


def is_response_name(name: str) -> bool:
    return (
        not _RESPONSE_WORDS.isdisjoint(split_words(name)[-1:]) and "expected" not in name.casefold()
    )


def is_system_name(name: str) -> bool:
    return bool(_SYSTEM.search(name)) and not is_metric_name(name) and not _RUN.search(name)


def is_lower_better_name(name: str) -> bool:
    words = split_words(name)
    return any(map(_LOWER_IS_BETTER.fullmatch, words)) and _NEGATIONS.isdisjoint(words)


def find_run_names(names: Sequence[str]) -> list[str]:
    """Return the names that are those of runs, or that differ from another only in a number."""
    patterns = {name: re.sub(r"\d+", "0", name.casefold()) for name in names}
    pattern_counts = Counter(patterns.values())

    def is_numbered(name: str) -> bool:
        return (
            pattern_counts[patterns[name]] > 1
            and not is_system_name(name)
            and not is_metric_name(name)
        )

    return [name for name in names if _RUN.search(name) or is_numbered(name)]
