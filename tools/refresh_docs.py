"""Rewrites every file that is made from the code. Run it from the root: python -m tools.refresh_docs"""

from functools import partial

from tensorcli.cli.shell_scripts import SCRIPTS
from tools.command_reference import reference
from tools.doc_examples import ROOT, pages, replayed
from tools.doc_pictures import PICTURES
from tools.doc_tables import with_tables


def _current(page):
    return replayed(with_tables(page.read_text(encoding="utf-8")))


# Each file, and the function that gives the text that it should have.
MAKERS = {
    **{page: partial(_current, page) for page in pages()},
    ROOT / "docs/commands.md": reference,
    **{ROOT / "docs" / name: make for name, make in PICTURES.items()},
    ROOT / "completions/tensorcli.bash": partial(SCRIPTS.get, "bash"),
    ROOT / "completions/_tensorcli": partial(SCRIPTS.get, "zsh"),
    ROOT / "completions/tensorcli.fish": partial(SCRIPTS.get, "fish"),
}

if __name__ == "__main__":
    for path, make in MAKERS.items():
        text = make()
        if not path.exists() or path.read_text(encoding="utf-8") != text:
            path.write_text(text, encoding="utf-8")
            print(f"refreshed {path.relative_to(ROOT)}")
