"""The text of remote addresses, and keeping the secrets in them out of sight.

An address is concealed where it enters the program. From then on everything holds only the redacted text,
so no message, report or traceback can show a secret. Only a request asks for it back.
"""

import itertools
import os
import re
from urllib.parse import unquote

from tensorcli.core.address import Address, split_index
from tensorcli.core.errors import TensorError

REDACTED = "REDACTED"
KNOWN_SCHEMES = "Of URLs, tensorcli reads https://, http://, s3:// and hf://."
_SCHEME = re.compile(r"(https?|s3|hf)://", re.I)
_HTTP = re.compile(
    r"(https?://)(?:([^/?#]*)@)?(\[[^]/]*\](?::[0-9]*)?|[^/?#:@]*(?::[0-9]*)?)(?=[/?#]|$)", re.I
)
# What may stand before an address in a word of a command line.
_OPTION_START = re.compile(r"(--[\w-]+=|-[A-Za-z])?(\w+=)?@?")
# What was meant as a URL: of any scheme, after stray characters, or with the one slash that a Path keeps.
_URL_LIKE = re.compile(r"[\s\"'<]*(?:(https?):/+|([a-z][a-z0-9+-]+)://)", re.I)
_PASSWORD = re.compile(r"[^/]*:[^/]*@")
_QUERY = re.compile(r"\?[\w.-]+=")
# In a bucket `?` is a wildcard and keys often have `=`, so only such words mark a query.
_SIGNED_QUERY = re.compile(r"\?(.*&)?[\w-]*(signature|token|credential|accesskeyid)=", re.I)
# Each URL as it was given, by its redacted form. Entries never change, so runs cannot disturb each other.
_concealed: dict[str, str] = {}


def is_url(text: str) -> bool:
    return "://" in text and _SCHEME.match(text) is not None


def is_http(text: str) -> bool:
    return "://" in text and text[:8].lower().startswith(("http://", "https://"))


def _server(text: str) -> re.Match[str]:
    if (server := _HTTP.match(text)) is None or not server[3]:
        # It is not quoted, because the part that is wrong may be a password.
        raise TensorError(
            "a URL has no host, or its port is not a number",
            "In a password, write / as %2F, ? as %3F and # as %23.",
        )
    return server


def url_readings(text: str) -> list[Address]:
    """What a remote address could mean, the shortest file first. An HTTP address has one meaning."""
    start = _server(text).end() if is_http(text) else text.index("://") + 3
    path, index = split_index(text)
    colons = [at for at in range(start, len(path)) if path[at] == ":"]
    readings = [*(Address(text[:at], text[at + 1 :]) for at in colons), Address(path, None, index)]
    return readings[:1] if is_http(text) else readings


def _refuse_stray_secrets(text: str) -> None:
    """For what is no HTTP URL. It would lead nowhere, and the error for that would quote it whole."""
    if is_url(text):
        if "@" in text.split("/")[2] or _SIGNED_QUERY.search(text):
            raise TensorError(
                "an s3:// or hf:// address cannot hold credentials",
                "Give them in the environment: AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or HF_TOKEN.",
            )
    elif (
        (start := _URL_LIKE.match(text))
        and (_PASSWORD.match(text, start.end()) or _QUERY.search(text))
        and not os.path.lexists(text)
    ):
        if is_url(f"{start[1] or start[2]}://"):
            raise TensorError(
                "a URL has something before its scheme, or only one slash after it",
                "Check how it is quoted. In Python give it as a str, since a Path drops a slash.",
            )
        raise TensorError(f"a URL starts with {start[2]}://", KNOWN_SCHEMES)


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
    if all(re.fullmatch(f"{REDACTED}(-[0-9]+)?", secret) for secret in filter(None, (user, *query))):
        return text
    for number in itertools.count(1):
        # URLs that differ only in their secrets may be different files.
        mark = REDACTED if number == 1 else f"{REDACTED}-{number}"
        shown = scheme + f"{mark}@" * bool(user) + host + path + f"?{mark}" * bool(query)
        if _concealed.setdefault(shown, url) == url:
            break
    return shown + text[len(url) :]


def conceal_word(word: str) -> str:
    """The same for a word of a command line, in which an option's name may come first."""
    start = _OPTION_START.match(word)
    assert start is not None
    return start[0] + conceal(word[start.end() :])


def is_redacted(url: str) -> bool:
    return is_http(url) and re.search(rf"://{REDACTED}(-[0-9]+)?@|\?{REDACTED}(-[0-9]+)?$", url) is not None


def reveal(url: str) -> str:
    if is_redacted(url) and url not in _concealed:
        raise TensorError(f"{url} is redacted: its password or query was left out", "Give the full URL.")
    return _concealed.get(url, url)


def plain_path(label: str) -> str:
    """What to take a file's name and suffix from: an HTTP URL loses its query and its escapes."""
    return unquote(label.partition("?")[0]) if is_http(label) else label


def refuse_url(path: str) -> None:
    """For a place that is to be written."""
    if is_url(path):
        raise TensorError(
            f"{conceal(path)} is remote, and remote files are only read",
            "Write to a local file, and upload that.",
        )
