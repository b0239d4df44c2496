"""What a natural question is about: its telling words, and the dates that it names."""

import re
from collections.abc import Iterable
from itertools import product
from typing import NamedTuple

from store import inputs
from store.errors import InvalidInputError
from store.search import terms

_MAX_CHARACTERS = 10_000
_MAX_WORDS = 32
_MAX_DATES = 2

_STOP_WORDS = """
    a about after again ago all also am an and another any anything are aren as at be because been
    before being both but by can could couldn d did didn do does doesn doing don done during each
    ever for from had hadn has hasn have haven having he her here hers herself him himself his how
    i if in into is isn it its itself just kind ll m many may me mention might more most much must
    my myself no nor not of off on once only or other our ours out over please re remember remind
    s said say shall she should so some something such t talk tell than that the their theirs them
    themselves then there these they this those through to told too type up us ve very was wasn we
    were weren what when where whether which while who whom whose why will with would wouldn you
    your yours yourself
    的 了 是 我 你 他 她 它 吗 呢 什 么 什么 何 私 僕
"""
# A question has "did you buy" where its answer has "I bought", and no stemmer joins the two.
_IRREGULAR = """
    become/became begin/began/begun break/broke/broken bring/brought build/built buy/bought
    catch/caught child/children choose/chose/chosen come/came draw/drew/drawn drink/drank/drunk
    drive/drove/driven eat/ate/eaten fall/fell/fallen feed/fed feel/felt fight/fought find/found
    fly/flew/flown foot/feet forget/forgot/forgotten get/got/gotten give/gave/given go/went/gone
    grow/grew/grown hear/heard hide/hid/hidden hold/held keep/kept know/knew/known lead/led
    learn/learnt leave/left lend/lent lose/lost make/made man/men mean/meant meet/met mouse/mice
    pay/paid person/people ride/rode/ridden run/ran see/saw/seen sell/sold send/sent shoot/shot
    sing/sang/sung sit/sat sleep/slept speak/spoke/spoken spend/spent stand/stood steal/stole/stolen
    swim/swam take/took/taken teach/taught think/thought throw/threw/thrown tooth/teeth
    understand/understood wake/woke wear/wore/worn win/won woman/women write/wrote/written
"""
_MONTHS = "january february march april may june july august september october november december"

_STOP = frozenset(terms.split(_STOP_WORDS))
_FORMS = {
    form: (*terms.split(forms),) for forms in _IRREGULAR.split() for form in terms.split(forms)
}
_NAME = re.compile(r"(?<=\w )[A-Z]\w+")  # "Will" or "US" within a sentence is no stop word
_WORD = re.compile(r"(\w\w+)(?:['’]s\b)? ?")
_YEAR = re.compile(r"\b(?:19|20)\d\d\b")
_MODAL_MAY = re.compile(r"(?<!\bin )(?<!\bof )(?<!\blast )(?<!\d )\bmay\b(?!,? \d)")
# Japanese for "tell me", "please" and "do you remember".
_POLITE = re.compile("教えて|下さい|お願い|頂け|覚えて|知って")
_HIRAGANA = re.compile("[\u3041-\u309f]+")

Group = tuple[str, ...]  # terms that a message must hold together


class Word(NamedTuple):
    forms: tuple[str, ...]
    as_speaker: str  # its term, should it be the name of someone who spoke
    weight: float


class Meaning(NamedTuple):
    """A question's vector, and the id of the model that made it."""

    embedder_id: int
    vector: bytes


class RecallQuery(NamedTuple):
    words: list[Word]
    dates: list[Group]
    as_entry: str  # the terms that a message with the same text has
    meaning: Meaning | None

    @property
    def groups(self) -> list[Group]:
        """All that is to be looked up."""
        single = [term for word in self.words for term in (*word.forms, word.as_speaker)]
        return [*((term,) for term in single), *self.dates]


def checked(value: object, what: str) -> str:
    """As much of a query or a question as is looked at."""
    if not isinstance(value, str):
        raise InvalidInputError(f"{what} must be a str, not {type(value).__name__}.")
    return inputs.clean(value[:_MAX_CHARACTERS])


def read(text: str, meaning: Meaning | None = None) -> RecallQuery:
    text = text[:_MAX_CHARACTERS]
    found = list(dict.fromkeys(terms.split(_POLITE.sub(" ", text), characters=True)))
    stop = _STOP.difference(terms.split(" ".join(_NAME.findall(text))))
    telling = [term for term in found if term not in stop and not _is_letter(term)] or found
    if len(telling) > _MAX_WORDS:  # a long text tends to ask its question first or last
        telling = telling[: _MAX_WORDS // 2] + telling[-_MAX_WORDS // 2 :]
    # Hiragana mostly spell grammar, and one polite ending gives many pairs of them. So all those
    # pairs together count as half a word.
    grammar = set(filter(_HIRAGANA.fullmatch, telling))
    by_forms = {_FORMS.get(term, (term,)): term for term in telling}
    words = [
        Word(forms, terms.SPEAKER + term, 0.5 / len(grammar) if term in grammar else 1)
        for forms, term in by_forms.items()
    ]
    as_entry = " ".join(terms.split(text, characters=True))
    return RecallQuery(words, _dates(terms.fold(text)), as_entry, meaning)


def without_names(text: str, authors: Iterable[str]) -> str:
    """The question for an embedder, which would otherwise find the lines that greet a speaker."""
    names = {name for author in authors for name in _WORD.findall(author)}
    rest = _WORD.sub(lambda word: "" if word[1] in names else word[0], text)
    return rest.strip() or text


def _is_letter(term: str) -> bool:
    """A Han character alone can be a word. One of kana or Thai says nothing."""
    return len(term) == 1 and ("\u3041" <= term <= "\u30ff" or "\u0e01" <= term <= "\u17ff")


def _dates(text: str) -> list[Group]:
    said = re.findall("[a-z]+", _MODAL_MAY.sub("", text))
    months = [terms.month(n) for n, name in enumerate(_MONTHS.split(), 1) if name in said]
    years = [terms.year(int(year)) for year in dict.fromkeys(_YEAR.findall(text))]
    named = [some[:_MAX_DATES] for some in (months, years) if some]
    return list(product(*named)) if named else []
