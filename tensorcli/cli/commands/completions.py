from tensorcli.cli import values
from tensorcli.cli.declare import argument
from tensorcli.cli.invocation import Invocation
from tensorcli.cli.shell_scripts import SCRIPTS

EXAMPLES = ('eval "$(tensorcli completions bash)"', "tensorcli completions fish > tensorcli.fish")
EVERYDAY = ""


def command(
    call: Invocation,
    shell: str = argument("SHELL", f"One of {', '.join(SCRIPTS)}.", suggest=list(SCRIPTS)),
) -> None:
    """Print the script that makes Tab complete in a shell.

    It completes commands, options, their values, files, and the names inside a file after the colon.
    Load it from the shell's start-up file; in zsh, after compinit.
    """
    call.terminal.write(SCRIPTS[values.choice(tuple(SCRIPTS))(shell)])
