"""Declaring commands for Typer, with groups of options that are written once and shared.

A group is a function whose parameters are options, and which returns validated settings. A command
asks for one with `Annotated[Settings, OptionGroup(function)]`, and for the
current invocation with `Invocation`.
"""

import inspect
import os
import textwrap
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, get_args, get_origin

import typer
from typer.core import TyperArgument, TyperCommand, TyperOption

from tensorcli.cli import values
from tensorcli.cli.invocation import Invocation
from tensorcli.core.errors import TensorError

HELP_ALL = "--help-all"


class OptionGroup(NamedTuple):
    build: Callable[..., Any]
    # The heading in --help.
    title: str


class Declared(NamedTuple):
    """A parameter's default value that declares it as an option of that name, or as an argument."""

    metavar: str | None
    help: str
    default: Any = None
    read: Callable[[str], Any] = str
    # Its spellings, if they are not just the parameter's name.
    names: Sequence[str] = ()
    envvar: str | None = None
    suggest: Sequence[str] = ()
    is_argument: bool = False

    def _parse(self, text: Any) -> Any:
        try:
            # Typer passes defaults through here too.
            return self.read(text) if isinstance(text, str) else text
        except TensorError as error:
            is_inherited = self.envvar is not None and os.environ.get(self.envvar) == text
            raise typer.BadParameter(str(error), param_hint=self.envvar if is_inherited else None) from error

    def for_typer(self, parameter: inspect.Parameter) -> TyperArgument | TyperOption:
        """The declaration for Typer. An option of a list type may be repeated, and each item is parsed."""
        name, types = parameter.name, (parameter.annotation, *get_args(parameter.annotation))
        is_list, is_required = any(get_origin(each) is list for each in types), self.default is REQUIRED
        shared: dict[str, Any] = {
            "help": self.help,
            "required": is_required,
            "default": None if is_required else self.default,
            "callback": _as_list if is_list else None,
            "autocompletion": (lambda *_: list(self.suggest)) if self.suggest else None,
        }
        if self.is_argument:
            nargs = -1 if is_list else None
            return TyperArgument(param_decls=[name], type=str, nargs=nargs, metavar=self.metavar, **shared)
        shared["param_decls"] = [name, *(self.names or [f"--{name.replace('_', '-')}"])]
        if self.default is False:
            return TyperOption(is_flag=True, **shared)
        metavar = self.metavar or name.upper()
        return TyperOption(
            type=self._parse,
            multiple=is_list,
            metavar=metavar,
            envvar=self.envvar,
            show_envvar=True,
            **shared,
        )


def _as_list(context: Any, parameter: Any, given: Sequence[Any] | None) -> list[Any] | None:
    return None if given is None or (not given and parameter.default is None) else list(given)


REQUIRED = ...
Repeated = list[Any] | None


def flag(help: str, names: Sequence[str] = ()) -> Any:
    return Declared(None, help, False, names=names)


def option(metavar: str | None, help: str, read: Callable[[str], Any] = str, **more: Any) -> Any:
    return Declared(metavar, help, read=read, **more)


def choice(among: Sequence[str], help: str, aliases: dict[str, str] | None = None, **more: Any) -> Any:
    metavar = "|".join(among) if len(among) <= 4 else None
    return option(metavar, help, values.choice(among, aliases), suggest=among, **more)


def argument(metavar: str, help: str, default: Any = REQUIRED, suggest: Sequence[str] = ()) -> Any:
    return Declared(metavar, help, default, suggest=suggest, is_argument=True)


def _group_of(parameter: inspect.Parameter) -> OptionGroup | None:
    return next((part for part in get_args(parameter.annotation) if isinstance(part, OptionGroup)), None)


def _flattened(
    function: Callable[..., Any], title: str
) -> dict[str, tuple[TyperArgument | TyperOption, str]]:
    """Every option of a function and its groups, with the heading that it goes under."""
    flat = {}
    for parameter in inspect.signature(function).parameters.values():
        if group := _group_of(parameter):
            flat.update(_flattened(group.build, group.title))
        elif parameter.annotation is not Invocation:
            flat[parameter.name] = parameter.default.for_typer(parameter), title
    return flat


def _call(function: Callable[..., Any], call: Invocation, given: dict[str, Any]) -> Any:
    arguments = {}
    for name, parameter in inspect.signature(function).parameters.items():
        group = _group_of(parameter)
        arguments[name] = (
            _call(group.build, call, given)
            if group
            else call
            if parameter.annotation is Invocation
            else given[name]
        )
    return function(**arguments)


def _long_name(term: str) -> str:
    """An option's long name: `--output` for `-o, --output DESTINATION`."""
    return next((word.rstrip(",") for word in term.split() if word.startswith("--")), term)


class Command(TyperCommand):
    """A command whose help has its options under headings, and treats no brackets as markup."""

    titles: dict[str | None, str]
    function: Callable[..., Any]
    # The options that --help explains, in this order. It only names the others.
    everyday: Sequence[str] = ()
    # Options that come with a shared group, and do nothing here. No help lists them.
    unused: Sequence[str] = ()

    def sections(self, context: Any) -> dict[str, list[tuple[str, str]]]:
        sections: dict[str, list[tuple[str, str]]] = {"Arguments": []}
        for parameter in self.params:
            term, text = parameter.metavar or "", getattr(parameter, "help", None) or ""
            if not isinstance(parameter, TyperOption):
                sections["Arguments"].append((term, text))
                continue
            term = (
                f"{', '.join(sorted(parameter.opts, key=lambda name: name.startswith('--')))} {term}".strip()
            )
            text += f" Or set {parameter.envvar}." if parameter.envvar else ""
            sections.setdefault(self.titles[parameter.name], []).append((term, text))
        return {title: rows for title, rows in sections.items() if rows}

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = [each.metavar or "" for each in self.params if not isinstance(each, TyperOption)]
        return [*arguments, "[OPTIONS]"]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections = {
            title: {
                _long_name(term): (term, text) for term, text in rows if _long_name(term) not in self.unused
            }
            for title, rows in self.sections(ctx).items()
        }
        named: dict[str, str] = {}
        if not ctx.meta.get(HELP_ALL):
            rows = {name: row for each in sections.values() for name, row in each.items()}
            arguments = sections.pop("Arguments", {})
            for title, each in sections.items():
                named[title] = " ".join(name for name in each if name not in self.everyday)
            sections = {"Arguments": arguments, "Options": {name: rows[name] for name in self.everyday}}
        for title in filter(sections.get, sections):
            with formatter.section(title):
                formatter.write_dl(list(sections[title].values()), col_max=24)
        if any(named.values()):
            with formatter.section(f"More options, which {HELP_ALL} explains"):
                for title in filter(named.get, named):
                    label = "" if title == "Options" else f"{title.partition(' (')[0]}: "
                    lines = textwrap.wrap(
                        label + named[title],
                        formatter.width - 2,
                        subsequent_indent="  ",
                        break_on_hyphens=False,
                    )
                    formatter.write("".join(f"  {line}\n" for line in lines))

    def get_help_option_names(self, ctx: Any) -> list[str]:
        # Typer's come from a set, so completion would offer them in another order each time.
        return sorted(super().get_help_option_names(ctx))

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ctx.meta[HELP_ALL] = HELP_ALL in args
        return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        ctx.obj.parsed = ctx
        return _call(self.function, ctx.obj, ctx.params)

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        formatter.write("\nExamples:\n" + "".join(f"  {line}\n" for line in (self.epilog or "").splitlines()))


def build_command(name: str, function: Callable[..., Any], examples: Sequence[str]) -> Command:
    flat = _flattened(function, "Options")
    command = Command(
        name,
        params=[parameter for parameter, _ in flat.values()],
        help=inspect.getdoc(function),
        epilog="\n".join(examples),
        context_settings={"help_option_names": ["-h", "--help", HELP_ALL], "max_content_width": 110},
        rich_markup_mode=None,
    )
    command.function, command.titles = function, {key: title for key, (_, title) in flat.items()}
    return command
