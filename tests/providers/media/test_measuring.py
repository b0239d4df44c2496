"""Measuring a file without decoding it."""

import logging

from store.providers.media.measuring import measure


def test_a_broken_pdf_prints_nothing_in_a_program_with_no_logging(monkeypatch, capsys):
    monkeypatch.setattr(logging.getLogger(), "handlers", [])
    assert measure(b"%PDF-1.7 and nothing else of a PDF").pages == 0
    assert capsys.readouterr().err == ""
