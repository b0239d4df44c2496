"""The steps of `forget`: erase the rows, then rewrite the file so that no trace of them stays."""

from dataclasses import replace

from store import inputs
from store.bot_scope import BotScope
from store.db.erasure import forgetting, rewriting
from store.db.erasure.scope import Scope


async def forget(
    scope: BotScope, wanted: Scope, *, dry_run: bool, scrub: bool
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
        if scrub:
            for job in database.jobs():  # so that erasures under way share one rewrite
                await job.ended()
            scrubbing = await database.maintain(rewriting.rewrite_if_owed, write=True)
        else:
            scrubbing = await database.fetch(rewriting.state)
    warning = " ".join(filter(None, (erased.warning, scrubbing.warning))) or None
    return replace(erased, scrubbed=scrubbing.is_clean, warning=warning)
