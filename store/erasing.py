"""The steps of `forget`: erase the rows, then rewrite the file so that no trace of them stays."""

from dataclasses import replace

from store import inputs
from store.bot_scope import BotScope
from store.db.engine import waiting
from store.db.engine.address import SqliteAddress
from store.db.erasure import backups, forgetting, scrubbing
from store.db.erasure.scope import ErasureScope


async def forget(
    scope: BotScope, wanted: ErasureScope, *, dry_run: bool, scrub: bool
) -> forgetting.Erased:
    bot, database = scope.bot, scope.database
    scrub = inputs.flag(scrub, "scrub") is not False
    if inputs.flag(dry_run, "dry_run"):
        return await scope.reading(wanted.channel).read(forgetting.preview, bot, wanted)
    if scrub:
        database.require_own(
            "`forget` cannot scrub in `using`, since that must follow the commit. "
            "Pass scrub=False, or call it on the store itself."
        )
    with database.kept_open():
        erased = await scope.on(wanted.channel).job(forgetting.erase, bot, wanted)
        kept_copy = None
        if isinstance(database.address, SqliteAddress) and (file := database.address.path):
            # This comes first, because the rewrite may need the space.
            kept_copy = await waiting.in_thread(lambda: backups.delete(file))
        if scrub:
            for job in database.jobs():  # so that erasures under way share one rewrite
                await job.ended()
            outcome = await database.maintain(scrubbing.scrub_if_needed)
        else:
            outcome = await database.read_autocommit(scrubbing.state)
    warning = " ".join(filter(None, (erased.warning, kept_copy, outcome.warning))) or None
    return replace(erased, scrubbed=outcome.is_clean and not kept_copy, warning=warning)
