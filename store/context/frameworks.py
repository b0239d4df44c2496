"""A context for a framework to send."""

from dataclasses import replace

from store.context.view import Context
from store.providers import system_text
from store.providers.frameworks.messages import FrameworkMessage, messages_for


def for_framework(
    context: Context, framework: str, api: str, unseen: object = None
) -> tuple[Context, list[FrameworkMessage]]:
    """The context to store the reply with, and its messages for a framework that calls `api`.

    Some thinking is valid only after the very request that it answered, and each framework
    words a request in its own way. So the framework counts as part of the system prompt, and so
    does `unseen`: whatever else it adds to the request, as JSON values.
    """
    system = {"type": "text", "text": system_text(context.system), "via": [framework, unseen]}
    plan = replace(context._plan, system=[system])
    return replace(context, _plan=plan), messages_for(framework, api, plan.entries(), plan.target())
