"""Usage in the Responses API."""

from store.providers.reports import UsageForm
from store.values import Block


def _terms(response: Block) -> Block:
    searches = _web_searches(response)
    return {"server_tool_use": {"web_search_requests": searches}} if searches > 0 else {}


def _web_searches(response: Block) -> int:
    """OpenAI bills each search, and nothing for opening a page. Few responses state the number."""
    match response:
        case {"tool_usage": {"web_search": {"num_requests": int(searches)}}}:
            return searches
        case {"output": list(items)}:
            return sum(map(_is_search, items))
    return 0


def _is_search(item: object) -> bool:
    match item:
        case {"type": "web_search_call", "action": {"type": "search"}}:
            return True
        case {"type": "server_tool_call", "name": "web_search", "args": {"type": "search"}}:
            return True  # the same, in LangChain's standard blocks
    return False


USAGE = UsageForm(
    counts={
        "input_tokens": ["input_tokens"],
        "cache_read_tokens": ["input_tokens_details.cached_tokens"],
        "cache_write_tokens": ["input_tokens_details.cache_write_tokens"],
        "output_tokens": ["output_tokens"],
        "reasoning_tokens": ["output_tokens_details.reasoning_tokens"],
    },
    telltales=["input_tokens_details"],
    terms_in=_terms,
)
