"""The chart: mm's time as a share of each peer's."""

from html import escape

from benchmarks.figures import comparison, duration

WIDTH, MARGIN, TOP, ROW, BAR, LONGEST = 760, 24, 64, 62, 14, 500
STYLE = """
text { font: 13px system-ui, sans-serif; fill: #57606a }
.title { font-size: 16px } .title, .work, .gain { font-weight: 600; fill: #1f2328 }
.gain { text-anchor: end } .page { fill: #fff } .own { fill: #0969da } .peer { fill: #c4ccd4 }
@media (prefers-color-scheme: dark) {
  text { fill: #9198a1 } .title, .work, .gain { fill: #f0f6fc }
  .page { fill: #0d1117 } .own { fill: #4493f8 } .peer { fill: #3d444d }
}
"""
TITLE = "Time for the same work (shorter is better; each pair has its own scale)"


def _text(x, y, text, kind="label"):
    return f'<text x="{x:.0f}" y="{y}" class="{kind}">{escape(text)}</text>'


def _bar(y, kind, name, seconds, longest):
    width = max(2, LONGEST * seconds / longest)
    yield f'<rect x="{MARGIN}" y="{y}" width="{width:.1f}" height="{BAR}" rx="2" class="{kind}"/>'
    yield _text(MARGIN + width + 8, y + BAR - 2, f"{name}, {duration(seconds)}")


def _pair(y, figure):
    own, peer, theirs = figure.bars
    yield _text(MARGIN, y, figure.work.replace("`", ""), "work")
    yield _text(WIDTH - MARGIN, y, comparison(own, theirs), "gain")
    yield from _bar(y + 7, "own", "mm", own, max(own, theirs))
    yield from _bar(y + 9 + BAR, "peer", peer, theirs, max(own, theirs))


def draw(figures):
    pairs = [figure for figure in figures if figure.bars]
    height = TOP + ROW * len(pairs)
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" role="img">',
        f"<title>{TITLE}</title><style>{STYLE}</style>",
        f'<rect width="{WIDTH}" height="{height}" rx="6" class="page"/>',
        _text(MARGIN, 32, TITLE, "title"),
        *(line for row, figure in enumerate(pairs) for line in _pair(TOP + ROW * row, figure)),
        "</svg>\n",
    ]
    return "\n".join(lines)
