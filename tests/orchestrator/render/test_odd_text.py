"""Characters that are no text, in every file that a reader opens."""

import re
from xml.etree import ElementTree

from sealrun.manifests.io.markup import page_bytes

ODD = "\x00\x01\x08\x0b\x1b\x7f\x85\u202e\ufdd0\ufffe\uffff\U0001fffe"


def test_any_character_leaves_well_formed_xml_and_real_text_stays():
    every = re.sub("[<&]", "", "".join(map(chr, range(0x110000))))
    assert len(ElementTree.fromstring(page_bytes(f"<a>{every}</a>")).text) == len(every)
    text = "\u0645\u200c\u062e \U0001f469\u200d\U0001f4bb\u00a0日本\ta\n"
    assert page_bytes(text) == text.encode()


def test_they_reach_no_page(measured):
    said = '"A' + "".join(f"\\U{ord(c):08x}" for c in ODD) + 'Z"'
    row = measured.root / "rows/listed/row.toml"
    keys = ("title", "notes", "deviations")
    kept = [line for line in row.read_text().splitlines() if not line.startswith(keys)]
    words = f"title = {said}\nauthor = {said}\nnotes = [{said}]\ndeviations = [{said}]"
    row.write_text("\n".join([words, f'links = {{{said} = "https://example.org"}}', *kept]))
    measured.run("amend", "listed", "--why", f"{ODD[1:]}\udcff")
    measured.run("report")
    files = [*measured.root.glob("reports/**/*.*"), *measured.root.glob("registrations/*/*/*.md")]
    pages = [path for path in files if path.suffix in (".svg", ".html", ".md", ".csv")]
    assert [path for path in pages if set(ODD) & set(path.read_text())] == []
    drawn = [ElementTree.parse(path).getroot() for path in pages if path.suffix == ".svg"]
    assert any(f"A{' ' * len(ODD)}Z" in text for picture in drawn for text in picture.itertext())
