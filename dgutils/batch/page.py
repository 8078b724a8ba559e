"""Turns the cells of an executed notebook into HTML that needs no script and no network."""

import mimetypes
import re
from base64 import b64encode
from dataclasses import dataclass, field
from html import escape
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import pygments
from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.token import Token
from math_core import LatexError, LatexToMathML
from mdit_py_plugins.amsmath import amsmath_plugin
from mdit_py_plugins.dollarmath import dollarmath_plugin
from nbformat import NotebookNode
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from dgutils.batch.printed import ANSI, PROGRESS_BAR, shown, without_local_paths

__all__: list[str] = []

GIVEN_PATH = re.compile(r'"(/|[A-Z]:\\)[^"\n]*[/\\]')  # all but its last part
WIDGET = "application/vnd.jupyter.widget-view+json"
_TEX = LatexToMathML(fancy_error=False, allow_unreliable_rendering=True)


def tags(cell: NotebookNode) -> list[str]:
    return cell.metadata.get("tags", [])


def _maths(tex: str, options: dict[str, Any] | None = None) -> str:
    block = options is None or options["display_mode"]
    if r"\tag" in tex and not re.search(r"\\begin\{(align|equation|gather|multline)\*?\}", tex):
        tex = rf"\begin{{equation}}{tex}\end{{equation}}"  # Jupyter takes a \tag without one
    try:
        return _TEX.convert_with_local_state(tex, displaystyle=block)
    except LatexError as error:
        return f'<code class="tex-error" title="{escape(str(error))}">{escape(tex)}</code>'


def _highlighted(code: str, language: str = "python", _: str = "") -> str:
    if language not in ("python", "py"):
        return escape(code)
    return pygments.highlight(code, PythonLexer(), HtmlFormatter(nowrap=True))


def _opens_maths(state: StateBlock, line: int, _: int, asking: bool) -> bool:
    """As in Jupyter, $$ needs no blank line before it. Else `- x` inside would start a list."""
    before, here = (
        state.getLines(state.line, line, 0, False),
        state.getLines(line, line + 1, 0, False),
    )
    return asking and here.lstrip().startswith("$$") and before.count("$$") % 2 == 0


_MARKDOWN = (
    MarkdownIt("commonmark", {"highlight": _highlighted})
    .enable(["table", "strikethrough"])
    .use(dollarmath_plugin, renderer=_maths, double_inline=True, allow_labels=False)
    .use(amsmath_plugin, renderer=_maths)
)
_MARKDOWN.block.ruler.before("math_block", "opens_maths", _opens_maths, {"alt": ["paragraph"]})


@dataclass
class Page:
    """A page's body, and what its header needs, gathered cell by cell."""

    folder: Path  # the notebook's
    links: dict[str, str]  # a notebook's name -> its page in this batch
    title: str = ""
    blocks: list[str] = field(default_factory=list)
    headings: list[tuple[str, str, str]] = field(default_factory=list)  # tag, anchor, HTML
    section: str = ""
    figures: int = 0

    def add(self, cell: NotebookNode) -> None:
        if cell.cell_type == "markdown":
            self.blocks.append(self._markdown(cell.source, cell))
        elif cell.cell_type == "code" and cell.source.strip():
            is_given = "injected-parameters" in tags(cell)
            source = GIVEN_PATH.sub('"…/', cell.source) if is_given else cell.source
            self._code(source, "show" in tags(cell))
            for stream, outputs in groupby(cell.get("outputs", ()), lambda out: out.get("name")):
                if stream:
                    text = shown("".join(output.text for output in outputs), stream)
                    self.blocks += [_preformatted(text, stream)] if text else []
                else:
                    self.blocks += [self._output(output, cell) for output in outputs]

    def _code(self, source: str, show: bool) -> None:
        html = f'<pre class="code">{_highlighted(source)}</pre>'
        if show:
            self.blocks.append(html)
        elif self.blocks and self.blocks[-1].startswith('<details class="source">'):
            # Cells with nothing between them share one fold.
            self.blocks[-1] = f"{self.blocks[-1].removesuffix('</details>')}{html}</details>"
        else:
            self.blocks.append(f'<details class="source"><summary>Code</summary>{html}</details>')

    def _output(self, output: NotebookNode, cell: NotebookNode) -> str:
        if output.output_type == "error":
            return _preformatted(without_local_paths("\n".join(output.traceback)), "error")
        data = output.data
        html = data.get("text/html", "")
        if '<div class="highlight">' in html and "text/latex" in data:  # IPython's Code
            return f'<pre class="code">{_highlighted(data["text/plain"])}</pre>'
        if html and "<script" not in html.lower():
            return f'<div class="output">{html}</div>'
        for kind in ("image/svg+xml", "image/png", "image/jpeg"):
            if kind in data:
                self.figures += 1
                alt = cell.metadata.get("alt") or f"Figure {self.figures}: {self.section}"
                image = _data_address(kind, data[kind])
                return f'<figure><img src="{image}" alt="{escape(str(alt))}"></figure>'
        if text := data.get("text/markdown") or data.get("text/latex"):
            return self._markdown(text, cell)
        text, is_widget = data.get("text/plain", ""), WIDGET in data
        if is_widget and PROGRESS_BAR.search(text):
            return ""
        html = _preformatted(text, "stdout") if text and not is_widget else ""
        if kinds := ", ".join(sorted(data.keys() - {"text/plain"})):
            html += (
                f'<p class="finding">A figure or other output was left out ({escape(kinds)}), '
                "since this page runs no scripts. Open the notebook in Jupyter to see it.</p>"
            )
        return html

    def _markdown(self, text: str, cell: NotebookNode) -> str:
        tokens = _MARKDOWN.parse(text)
        for token in tokens:
            self._make_local(token.children or [], cell)
        for opening, inline, closing in zip(tokens, tokens[1:], tokens[2:], strict=False):
            if opening.type == "heading_open":
                self.section = "".join(child.content for child in inline.children or ())
                if opening.tag == "h1" and not self.title:  # the header shows it
                    self.title, inline.children = self.section, []
                    opening.hidden = closing.hidden = True
                    continue
                anchor = "-".join(self.section.split())  # as Jupyter has it
                while any(anchor == taken for _, taken, _ in self.headings):
                    anchor += "-"
                opening.attrs["id"] = anchor
                words = [c for c in inline.children or () if not c.type.startswith("link_")]
                html = _MARKDOWN.renderer.render(
                    [inline.copy(children=words)], _MARKDOWN.options, {}
                )
                self.headings.append((opening.tag, anchor, html))
        return _MARKDOWN.renderer.render(tokens, _MARKDOWN.options, {})

    def _make_local(self, tokens: list[Token], cell: NotebookNode) -> None:
        """Embed pictures, and keep only the links that lead somewhere from the report."""
        unlink = False
        for token in tokens:
            if token.type == "image":
                token.attrs["src"] = self._picture(str(token.attrs["src"]), cell)
            elif token.type == "link_open":
                address = urlsplit(str(token.attrs["href"]))
                is_file = bool(address.path) and not (address.scheme or address.netloc)
                path = Path(unquote(address.path))
                page = path.suffix in (".ipynb", ".py", ".html") and self.links.get(path.stem)
                if is_file and page:
                    token.attrs["href"] = address._replace(path=quote(page)).geturl()
                unlink = token.hidden = is_file and not page
            elif token.type == "link_close":
                token.hidden = unlink

    def _picture(self, address: str, cell: NotebookNode) -> str:
        """A picture on the web gets no address, and so shows its description."""
        name = unquote(address).removeprefix("attachment:")
        for kind, content in cell.get("attachments", {}).get(name, {}).items():
            return _data_address(kind, content)
        kind = mimetypes.guess_type(name)[0] or ""
        if address.startswith("data:"):
            return address
        if kind.startswith("image/") and (self.folder / name).is_file():
            return f"data:{kind};base64,{b64encode((self.folder / name).read_bytes()).decode()}"
        return "data:,"


def _data_address(kind: str, content: str) -> str:
    # A notebook holds SVG as text, and other pictures in base64.
    encoded = b64encode(content.encode()).decode() if content.lstrip()[:1] == "<" else content
    return escape(f"data:{kind};base64,{''.join(encoded.split())}")


def _preformatted(text: str, kind: str) -> str:
    return f'<pre class="{kind}">{escape(ANSI.sub("", text))}</pre>'


def title_of(notebook: NotebookNode) -> str:
    """The words of the first top-level heading."""
    for cell in notebook.cells:
        tokens = _MARKDOWN.parse(cell.source) if cell.cell_type == "markdown" else []
        for opening, inline in pairwise(tokens):
            if opening.tag == "h1":
                return "".join(child.content for child in inline.children or ())
    return ""
