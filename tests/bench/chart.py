"""Draws the throughput figures as an SVG bar chart."""

from tests.bench.throughput import typical

_COLOURS = {"Berth": "#1f6feb", "kube-scheduler": "#d97706", "blind binder": "#9ca3af"}
_LEFT, _WIDTH, _BAR, _GAP = 80, 560, 14, 12


def draw(results):
    rates = {name: {each: typical(runs).rate for each, runs in found.items()} for name, found in results.items()}
    scale = _WIDTH / max(rate for row in rates.values() for rate in row.values())
    parts, y = ['<text x="10" y="22" font-weight="bold">Pods a second, to the last Event</text>'], 40
    for index, (each, colour) in enumerate(_COLOURS.items()):
        x = 300 + 130 * index
        parts.append(
            f'<rect x="{x}" y="12" width="12" height="12" fill="{colour}"/><text x="{x + 17}" y="22">{each}</text>'
        )
    for name, row in rates.items():
        parts.append(f'<text x="{_LEFT - 8}" y="{y + len(row) * _BAR / 2 + 4}" text-anchor="end">{name}</text>')
        for each, rate in row.items():
            length = round(rate * scale)
            parts.append(f'<rect x="{_LEFT}" y="{y}" width="{length}" height="{_BAR - 1}" fill="{_COLOURS[each]}"/>')
            parts.append(f'<text x="{_LEFT + length + 5}" y="{y + _BAR - 3}">{rate:.0f}</text>')
            y += _BAR
        y += _GAP
    size = f'width="{_LEFT + _WIDTH + 60}" height="{y}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    return "\n".join([head, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])
