"""Parsing remote addresses, and keeping their passwords and tokens out of all output.

An address is redacted where it enters the program. From then on only the redacted text is passed around, so
no message, report or traceback can show a secret. Only a request gets the real URL back.
"""

import itertools
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tensorcli.core.address import Address, normal_name, split_index
from tensorcli.core.errors import TensorError, TransferError
from tensorcli.core.indexing import parse_index
from tensorcli.core.scaling import NAME_FIELD

REDACTED = "REDACTED"
KNOWN_SCHEMES = "Of URLs, tensorcli reads https://, http://, s3:// and hf://."
_SCHEME = re.compile(r"(https?|s3|hf)://", re.I)
# The long patterns stay text, since compiling them would slow the start of every job.
_HTTP = r"(?i)(https?://)(?:([^/?#]*)@)?(\[[^]/]*\](?::[0-9]*)?|[^/?#:@]*(?::[0-9]*)?)(?=[/?#]|$)"
# What may stand before an address in a word of a command line.
_OPTION_START = re.compile(r"(--[\w-]+=|-[A-Za-z])?(\w+=)?@?")
# What was meant as a URL: of any scheme, after stray characters or a prefix such as fsspec's `cache::`, or
# with the one slash that a Path keeps.
_URL_LIKE = r"(?i)[\s\"'<]*(?:[\w/:+]*[/:])??(?:(https?):/+|([a-z][a-z0-9+-]+)://)"
# A password may have slashes, as AWS's secret keys do.
_LOGIN = re.compile(r"[^/]*(:.*)?@")
_PLAIN_HOST = r"(?:(?:[\w-]+\.)+[a-z0-9]+|localhost|\[[0-9a-f:]+\])"
# URLs typed without a scheme. The regex group is the path that would have to exist if it were a local file.
_BARE_LOGIN = rf"(?i)(?://)?(\w[\w.%+@-]*):\S*@(?:[\w-]+|{_PLAIN_HOST})(?::[0-9]*)?/"
_BARE_QUERY = rf"(?i)(?://)?((?:\w+@)?(?:{_PLAIN_HOST}|[\w-]+(?=:)))(?::[0-9]+)?/\S*\?[\w.-]+="
_MARK = rf"{REDACTED}(-[0-9]+)?"
_QUERY = re.compile(r"\?[\w.-]+=")
# In a bucket `?` is a wildcard and keys often have `=`, so only such words mark a query.
_SIGNED_QUERY = r"(?i)\?(.*&)?[\w-]*(signature|token|credential|accesskeyid)="
# Each URL, or NAME after a query, as it was given, by its redacted form.
# Entries never change, so runs cannot disturb each other.
_concealed: dict[str, str] = {}


def is_url(text: str) -> bool:
    return "://" in text and _SCHEME.match(text) is not None


def is_http(text: str) -> bool:
    return "://" in text and text[:8].lower().startswith(("http://", "https://"))


def _server(text: str) -> re.Match[str]:
    if (server := re.match(_HTTP, text)) is None or not server[3]:
        # It is not quoted, because the part that is wrong may be a password.
        raise TensorError(
            "a URL has no host, or its port is not a number",
            "In a password, write / as %2F, ? as %3F and # as %23.",
        )
    has_colon, has_later_at = ":" in text[server.end(1) : server.end()], "@" in text[server.end() :]
    if has_colon and has_later_at and not re.match(_PLAIN_HOST, server[3], re.I):
        # In `me:12/34@host/x` the start of a password would pass for a port, and the rest for the path.
        raise TensorError(
            "a URL has an @ after what looks like its host, which may be a part of a password",
            "In a password, write / as %2F, ? as %3F and # as %23. Elsewhere write @ as %40.",
        )
    return server


def url_readings(text: str) -> list[Address]:
    """What a remote address could mean, the shortest file first. An HTTP address has one meaning."""
    start = _server(text).end() if is_http(text) else text.index("://") + 3
    path, index = split_index(text)
    colons = [at for at in range(start, len(path)) if path[at] == ":"]
    readings = [*(Address(text[:at], text[at + 1 :]) for at in colons), Address(path, None, index)]
    if not is_http(text):
        return readings
    if (first := readings[0]).name is None:
        return [first]
    name, _ = split_index(first.name)
    return [first._replace(name=_concealed.get(f"{first.file}:{name}", name) + first.name[len(name) :])]


def refuse_bare_url(text: str) -> None:
    """Refuse a missing path that looks like a URL with secrets. The usual error would print them."""
    found = ("@" in text and re.match(_BARE_LOGIN, text)) or ("?" in text and re.match(_BARE_QUERY, text))
    if found and not any(map(os.path.lexists, (text[: found.end(1)], text.split("/")[0]))):
        raise TensorError(
            "an address looks like a URL with a password or a query, but has no scheme",
            "Start it with https://, or with ./ if it is a local path.",
        )


def _refuse_stray_secrets(text: str) -> None:
    """Refuse secrets in an address that is not an HTTP URL.

    It would fail later, with the secrets in the error.
    """
    if is_url(text):
        if _LOGIN.match(text, text.index("://") + 3) or re.search(_SIGNED_QUERY, text):
            raise TensorError(
                "an s3:// or hf:// address cannot hold credentials",
                "Give them in the environment: AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or HF_TOKEN.",
            )
    elif (
        ":/" in text
        and (start := re.match(_URL_LIKE, text))
        and (_LOGIN.match(text, start.end()) or _QUERY.search(text))
        and not os.path.lexists(text)
    ):
        if is_url(f"{start[1] or start[2]}://"):
            raise TensorError(
                "a URL has something before its scheme, or only one slash after it",
                "Check how it is quoted. In Python give it as a str, since a Path drops a slash.",
            )
        raise TensorError(f"a URL starts with {start[2]}://", KNOWN_SCHEMES)
    elif "." not in text.partition(":")[0] or ":" not in text.partition("/")[0]:
        # `new.h5:a@b/c` is a FILE:NAME. Only the suffixes of the formats tell it from `first.last:a@b/c`.
        refuse_bare_url(text)


def _stand_in(secret: str, shown_with: Callable[[str], str]) -> str:
    """The text that replaces a secret. Different secrets get different texts, so URLs stay distinct."""
    marks = itertools.chain([REDACTED], (f"{REDACTED}-{number}" for number in itertools.count(2)))
    return next(shown for shown in map(shown_with, marks) if _concealed.setdefault(shown, secret) == secret)


def _after_query(shown: str, rest: str) -> str:
    """What follows a query is NAME and INDEX, unless the query has a colon or a bracket and goes on."""
    name, index = split_index(rest)
    try:
        parse_index(index or "")
    except TensorError as error:
        if not name:
            hint = f"{error.hint} In the query, write [ as %5B."
            raise TensorError(f"the brackets after {shown} hold no index", hint) from None
        name = rest
    # A template such as `{name}_scale` is filled in later.
    if not name or NAME_FIELD in name:
        return shown + rest
    return _stand_in(name[1:], lambda mark: f"{shown}:{mark}") + rest[len(name) :]


def conceal(text: str) -> str:
    """The address with a stand-in for its user, password and query. Any other text stays as it is."""
    if not is_http(text):
        _refuse_stray_secrets(text)
        return text
    url, name, _ = url_readings(text)[0]
    scheme, user, host = (server := _server(url)).groups()
    path, *query = re.split("[?#]", url[server.end() :], maxsplit=1)
    if query and re.search("&.*=", name or ""):
        raise TensorError(
            f"the query of {scheme}{host}{path} has a colon, which would start a NAME", "Write it as %3A."
        )
    if not query and _QUERY.search(name or ""):
        raise TensorError(
            f"a query follows the NAME or the index of {scheme}{host}{path}",
            "Write URL?QUERY:NAME[INDEX], and any colon in the URL's path as %3A.",
        )
    if all(re.fullmatch(_MARK, secret) for secret in filter(None, (user, *query))):
        return text

    def shown_with(mark: str) -> str:
        return scheme + (f"{mark}@" if user else "") + host + path + (f"?{mark}" if query else "")

    shown, rest = _stand_in(url, shown_with), text[len(url) :]
    return _after_query(shown, rest) if query else shown + rest


@contextmanager
def hiding_name(address: Address) -> Iterator[None]:
    """Hide NAME in errors while it is looked up. After a query, it may really be the end of the query."""
    if not (address.name and is_http(address.file) and "?" in address.file):
        yield
        return
    from urllib.parse import quote

    names = (address.name, normal_name(address.name), normal_name(split_index(address.name)[0]))
    spellings = {spelling for name in names for spelling in (name, quote(name, errors="replace")) if name}
    quoted = f"(?<=['/:])({'|'.join(map(re.escape, sorted(spellings, key=len, reverse=True)))})(?=['/?]|$)"
    try:
        yield
    except (TensorError, TransferError) as error:
        cause, hint = error.args
        if (hidden := re.sub(quoted, REDACTED, cause)) == cause:
            raise
        if "%3A" not in hint:
            hint = f"A colon ends the query and starts NAME; inside the query, write it as %3A. {hint}"
        raise type(error)(hidden, hint) from None


def conceal_word(word: str) -> str:
    """As `conceal`, for a word of a command line, which may start with an option's name."""
    start = _OPTION_START.match(word)
    assert start is not None
    return start[0] + conceal(word[start.end() :])


def is_redacted(url: str) -> bool:
    return is_http(url) and re.search(rf"://{_MARK}@|\?{_MARK}$", url) is not None


def reveal(url: str) -> str:
    if is_redacted(url) and url not in _concealed:
        raise TensorError(f"{url} is redacted: its password or query was left out", "Give the full URL.")
    return _concealed.get(url, url)


def plain_path(label: str) -> str:
    """The path to take a file's name and suffix from. An HTTP URL loses its query and its escapes."""
    if not is_http(label):
        return label
    from urllib.parse import unquote

    return unquote(label.partition("?")[0])


def refuse_url(path: str) -> None:
    """Refuse a URL as a destination, since URLs can only be read."""
    if is_url(path):
        raise TensorError(
            f"{conceal(path)} is remote, and remote files are only read",
            "Write to a local file, and upload that.",
        )
