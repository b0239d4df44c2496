"""What open models' chat templates accept, whichever API a server offers them through.

A template may refuse a request, or leave some of its text out with no error. The tests check these
rules against the models' own templates.
"""

from store.providers.families import FAMILIES, any_of, whole_word
from store.providers.requests.rules import RuleRow

# The shape that every template takes, for a model that is not named or not known.
SAFE_SHAPE = {"user_first": True, "alternate": True}
UNKNOWN_MODEL: RuleRow = (f"^(?!.*(?:{any_of(*FAMILIES)}))", SAFE_SHAPE | {"needs_user": True})
# Mistral's templates skip calls and results when they check that the roles alternate.
STRICT_SHAPE = SAFE_SHAPE | {"after_results": ()}

WITHOUT_TOOLS: RuleRow = (
    whole_word(
        r"(code|med|pali)?gemma(?![-_]?[4-9](?![0-9.]*b))|phi|r1-distill"
        r"|(code|tiny)llama|llama-?[23](?![._][1-9]|-[1-3]-)"
        r"|qwen(1\.5|2(?![._]5)|2[._]5-?vl)|mixtral[-:]8x7b|mistral-7b-instruct-v0[.:][12]"
    ),
    {"takes_calls": False},
)
# A reply's text may stay beside its calls in Mistral's newer templates, in its API and at Groq.
_KEEP_TEXT = whole_word(
    r"(mini|dev|magi)stral|mistral-(large|medium|small-(4|latest))|llama-.+-(versatile|instant)"
)

TEMPLATES: list[RuleRow] = [
    # Most templates show no call's id, so any model that may be an open one gets this.
    (f"^(?!.*(?:{any_of('claude', 'gemini', 'gpt', 'gpt-4')}))", {"pairs_by_position": True}),
    (whole_word("mistral[-_]nemo"), {"system_after_results": False}),
    (any_of("gemma", "mistral"), STRICT_SHAPE | {"needs_user": True}),
    (FAMILIES["mistral"], {"ids": r"[a-zA-Z0-9]{9}", "ids_repeat": False, "call_text": "apart"}),
    (any_of("llama", "gpt-oss"), {"parallel_calls": False, "call_text": "apart"}),
    (_KEEP_TEXT, {"call_text": "beside"}),
    (FAMILIES["qwen"], {"user_first": True, "needs_user": True}),
    WITHOUT_TOOLS,
]
