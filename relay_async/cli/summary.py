"""What `run` says once its command has ended."""

from pathlib import Path

from relay_async.cli.output import count, dollars, note, table
from relay_async.reasons import Reason, advice_for
from relay_async.stats import Stats

_NOT_STORED: dict[str, str] = {
    Reason.HTTP_STATUS: "the provider answered with an error",
    Reason.CALL_FAILED: "the provider could not be reached, or its answer was cut",
    Reason.ABANDONED: "the program stopped reading before the answer ended",
}


def show(stats: Stats, mode: str) -> None:
    if mode == "off":
        note("the response cache is off; relay-async doctor says why")
        return
    if not (stats.hits or stats.misses or stats.bypasses):
        note("no LLM call came through; a client with a base URL of its own is not cached")
        return

    note(
        (count(stats.hits, "hit"), "bold green" if stats.hits else ""),
        f", {count(stats.misses, 'miss', 'misses')}",
        f", {count(stats.bypasses, 'bypass', 'bypasses')}",
        f", {stats.writes:,} recorded" if mode == "record" else "",
        f"; saved {count(stats.saved_tokens, 'token')}",
        # Zero would be wrong for a model with no known price.
        f" and {dollars(stats.saved_cost_usd)}" if stats.saved_cost_usd or not stats.hits else "",
    )
    rows = [
        (f"  {number:,} {outcome}", (reason, "yellow"), advice(reason) or "")
        for outcome, reasons, advice in (
            ("bypassed", stats.bypasses_by_reason, advice_for),
            ("missed", stats.misses_by_reason, advice_for),
            ("not stored", stats.not_stored_by_reason, _NOT_STORED.get),
        )
        for reason, number in reasons.most_common()
    ]
    if rows:
        table(rows, stderr=True)
    if stats.cache_read_tokens:
        saved = stats.prompt_cache_saved_usd
        note(
            f"the providers' prompt caches served {count(stats.cache_read_tokens, 'token')}",
            f" and saved {dollars(saved)}" if saved > 0 else "",
        )
    if stats.writes_dropped:
        note((f"{count(stats.writes_dropped, 'answer')} could not be written", "yellow"))


def failure(stats: Stats, mode: str, folder: Path | None) -> str | None:
    """Why the run has failed, even if the program caught the errors."""
    if mode == "replay" and stats.misses:
        fix = f"--record {folder}" if folder else 'mode = "record"'
        absent = f" ({folder} does not exist)" if folder and not folder.exists() else ""
        return f"{count(stats.misses, 'call')} had no recording{absent}; run again with {fix}"
    if mode == "record" and (stats.store_errors or stats.misses_by_reason[Reason.STORE_ERROR]):
        return "some recordings could not be read or written; check the folder and its files"
    return None
