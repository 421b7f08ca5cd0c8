"""Each encoding that the manual lists gives back the text that was saved, however short."""

import pytest

from openenv.core.inputs import decode_text

LATIN = ["é", "Réti", "1. e4 ½", "\u00d7", "±", "a\u00a0b\r\n"]
WINDOWS = [*LATIN, "€5", "\u201ca\u201d \u2013 b"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("text", WINDOWS)
def test_saved_text_comes_back(text, encoding):
    assert decode_text(text.encode(encoding)) == text


@pytest.mark.parametrize("text", [*LATIN, "é\x81"])
def test_latin_1_comes_back(text):
    assert decode_text(text.encode("latin-1")) == text
