"""Builds C source as lists of lines. Conditions are C expressions, such as "version >= 3"."""

Lines = list[str]

# A client chooses how long an array is, so every loop over one reports its progress.
REPORT_ITEM = "progress_report_item();"


def block(head: str, body: Lines, end: str = "}") -> Lines:
    return [f"{head} {{".lstrip(), *(f"    {line}" for line in body), end]


def function(signature: str, body: Lines) -> Lines:
    return [signature, *block("", body), ""]


def when(condition: str, body: Lines) -> Lines:
    """An `if`. A constant condition gives just the body, or nothing."""
    if condition == "false" or not body:
        return []
    return body if condition == "true" else block(f"if ({condition})", body)


def both(first: str, second: str) -> str:
    """The conjunction of two conditions."""
    if "false" in (first, second):
        return "false"
    return " && ".join(part for part in (first, second) if part != "true") or "true"
