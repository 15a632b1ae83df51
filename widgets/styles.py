"""The style sheets, which each output carries, so that it stands alone in a saved notebook."""

from __future__ import annotations

import re
from functools import cache
from importlib.resources import files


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
