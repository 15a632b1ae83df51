"""The HTML that outputs share. Each carries its style sheet, to stand alone in a saved notebook."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cache
from html import escape
from importlib.resources import files
from urllib.parse import quote

ASLEEP = "Run the cell to use the controls."
HINT = "  hint: "
_EXCERPT = re.compile(r" *\d* \|")
_UNSAFE = frozenset('<>#&"\\$`{}')
_BEYOND_ASCII = re.compile(r"[^ -~]")


@cache
def style_tag(name: str) -> str:
    text = files(__package__).joinpath(f"{name}.css").read_text("utf-8")
    text = re.sub(r"\s+", " ", re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL))
    text = re.sub(r" ?([{};>]) ?|(:) ", lambda match: match[1] or match[2], text)
    return f"<style>{text.replace(';}', '}').strip()}</style>"


def card(*sections: str, styled: bool = True) -> str:
    """The frame of an output. Each section is one `div` or `details`."""
    return (
        '<div class="kn kn-card tex2jax_ignore mathjax_ignore" data-lm-suppress-shortcuts '
        'style="border:1px solid rgba(128,128,128,0.25);padding:8px 12px">'
        f"{style_tag('panel') if styled else ''}{''.join(sections)}</div>"
    )


def saved_html(html: str, plain: str) -> str:
    """An output that also reads well once nbconvert has sanitized it, as `plain` text.

    That sanitizer prints the tags that it refuses, and drops inline styles. With those gone, the
    class hides `html`, since the exported page's own style sheet has it, and `plain` appears.
    """
    return (
        f'<div class="jp-id-narrow kn-saved" style="display:block">{html}'
        f'<div class=kn-reopened style="display:none">{ASLEEP}</div></div>'
        f'<pre style="display:none"><code>{escape(plain, quote=False)}</code></pre>'
    )


def warning_html(text: str, mark: str = "⚠") -> str:
    """The first line is prose. Any others are an excerpt of source, and keep their spacing."""
    first, _, rest = text.partition("\n")
    rows = (
        f"<span class=kn-excerpt>{escape(row)}</span>" if _EXCERPT.match(row) else escape(row)
        for row in rest.split("\n")
    )
    excerpt = "<pre>" + "\n".join(rows) + "</pre>" if rest else ""
    return f"<div class=kn-warning><b>{mark}</b> {prose_html(first)}{excerpt}</div>"


def note_html(html: str) -> str:
    """A line of small print, or nothing where there is nothing to say."""
    return f"<div><small>{html}</small></div>" if html else ""


def aside_html(text: str) -> str:
    """Small print outside a card, in the few tags that every sanitizer allows."""
    rows = "".join(f"<div>{prose_html(line)}</div>" for line in text.splitlines())
    return f'<div style="font-size:12px;opacity:0.72">{rows}</div>' if rows else ""


def prose_html(text: str) -> str:
    """It stays text, except that `backticks` mark code."""
    return re.sub("`([^`]+)`", r"<code>\1</code>", escape(text, quote=False))


def table_html(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    head = "".join(f"<th>{heading}</th>" for heading in headings)
    body = "".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>" for row in rows)
    return f"<div><table class=kn-table><tr>{head}</tr>{body}</table></div>"


def svg_url(svg: str) -> str:
    """For an attribute in double quotes. A picture has few characters that need escaping."""
    for character in ("%", *_UNSAFE.intersection(svg), *set(_BEYOND_ASCII.findall(svg))):
        svg = svg.replace(character, quote(character))
    return f"data:image/svg+xml,{svg}"
