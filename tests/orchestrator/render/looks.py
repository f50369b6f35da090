"""What holds for every page, as measured in the browser that shows it."""

from html.parser import HTMLParser
from itertools import combinations
from urllib.parse import unquote, urlsplit

_LABELS = """[...document.querySelectorAll('svg')].map(svg => {
  const edges = (e) => (({left, top, right, bottom}) => [left, top, right, bottom])(e.getBoundingClientRect());
  const shown = [...svg.querySelectorAll('text')].filter(e => getComputedStyle(e).display != 'none');
  return [edges(svg), shown.map(e =>
    [e.textContent, parseFloat(getComputedStyle(e).fontSize) * e.getScreenCTM().a, edges(e)])];
})"""  # noqa: E501
# Each element with words of its own: the words, their colour, and the colour behind them.
_COLOURS = """[...document.querySelectorAll('body :not(script, title)')].flatMap(e => {
  const own = [...e.childNodes].filter(n => n.nodeType == 3).map(n => n.data).join('').trim();
  if (!own || !e.checkVisibility()) return [];
  let behind = e;
  while (getComputedStyle(behind).backgroundColor == 'rgba(0, 0, 0, 0)') behind = behind.parentNode;
  const style = getComputedStyle(e), ink = e instanceof SVGElement ? style.fill : style.color;
  const rgb = (colour) => colour.match(/[\\d.]+/g).slice(0, 3).map(Number);
  return [[own, rgb(ink), rgb(getComputedStyle(behind).backgroundColor)]];
})"""


def _luminance(colour):
    """As WCAG 2 defines it."""
    shares = (part / 255 for part in colour)
    red, green, blue = (s / 12.92 if s <= 0.04045 else ((s + 0.055) / 1.055) ** 2.4 for s in shares)
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue


def _contrast(*colours):
    dark, light = sorted(map(_luminance, colours))
    return (light + 0.05) / (dark + 0.05)


def amber(browser):
    """By their colour, whatever their class."""
    found = browser.evaluate(_COLOURS)
    return [words for words, *colours in found if any(r > b + 30 for r, _, b in colours)]


def require_readable_labels(browser):
    for (left, top, right, bottom), labels in browser.evaluate(_LABELS):
        for text, size, (a, b, c, d) in labels:
            assert size >= 11, text
            assert min(a - left, b - top, right - c, bottom - d) > -1, f"{text} is cut off"
        for (one, _, a), (other, _, b) in combinations(labels, 2):
            shared = min(min(a[n + 2], b[n + 2]) - max(a[n], b[n]) for n in (0, 1))
            assert shared < 0.5, f"{one} overlaps {other}"


def require_sound_page(browser, address, width):
    asked = {event["request"]["url"] for event in browser.seen("Network.requestWillBeSent")}
    assert asked == {address}
    assert browser.seen("Log.entryAdded") + browser.seen("Runtime.exceptionThrown") == []
    assert browser.evaluate("[document.images.length, window.ran]") == [0, None]
    for opened in ("null", "e.open = e.checked = true"):
        browser.each("details, [name=all]", opened)
        assert browser.evaluate("document.documentElement.scrollWidth") <= width
    assert [words for words, *both in browser.evaluate(_COLOURS) if _contrast(*both) < 4.5] == []
    require_readable_labels(browser)


class _Links(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.ids, self.addresses = [], set()
        self.feed(path.read_text())

    def handle_starttag(self, _, attrs):
        self.ids += [value for name, value in attrs if name == "id"]
        self.addresses |= {value for name, value in attrs if name in ("href", "src")}


def crawl(folder):
    """The files that its pages link to. Each link stays inside, and finds its file and anchor."""
    pages = {path: _Links(path) for path in folder.resolve().rglob("*.html")}
    anchors, reached = {path: set(page.ids) for path, page in pages.items()}, set()
    for path, page in pages.items():
        assert len(page.ids) == len(anchors[path]), f"{path} has an id twice"
        for link in map(urlsplit, page.addresses):
            if link.scheme == "https":
                continue
            target = (path.parent / unquote(link.path)).resolve() if link.path else path
            assert not (link.scheme or link.netloc or link.path.startswith("/")), (path, link)
            assert target.is_file() and target.is_relative_to(folder.resolve()), (path, link)
            assert not link.fragment or unquote(link.fragment) in anchors[target], (path, link)
            reached |= {target} - {path}
    assert reached >= pages.keys(), "no link leads to a page"
    return reached
