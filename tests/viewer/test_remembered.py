import pytest

from tests.support.viewer import get, links, seqs, words

pytestmark = pytest.mark.slow


def test_facts_are_listed_by_person_and_lead_to_their_sources(sync, address):
    assert "No facts" in words(address("/facts"))
    said = sync.add("kitchen", "No peanuts", author="Ann", author_id=7)
    sync.remember(7, "Is <b>allergic</b>.", key="allergy", source=said)
    sync.remember(8, "Likes tea.", everywhere=True)
    assert "&lt;b&gt;allergic" in get(address("/facts")).text
    for person, shown in [("", (True, True)), ("Ann", (True, False)), (8, (False, True))]:
        page = words(address("/facts", person=person))
        assert ("allergic" in page, "Likes tea" in page) == shown
    [theirs] = links(address("/", person="Ann"), "remembers")
    [source] = links(theirs, "kitchen")
    assert seqs(source) == [said.seq]
