"""Removes passwords and signatures from URLs. Only requests to the storage may carry them."""

import re

_USER = re.compile(r"^(?:(https?://)[^/?#]*@|([a-z][a-z0-9+.-]+://)[^/?#:]*:[^/?#]*@)", re.I)
# The query parameters that grant access.
_SECRET = re.compile(
    r"([^=]*(signature|token|secret|password|credential|hmac)[^=]*"
    r"|sig|jwt|hdnts|(api|auth)[-_]?key|auth(orization)?)=",
    re.I,
)
# Those that come with a signature, and may change whenever a URL is signed again.
_SIGNING = re.compile(
    r"(x-(amz|goog|oss|cos|tos|xet)-[^=]*|expires?|exp"  # S3, GCS and their imitators
    r"|(aws|oss)accesskeyid|googleaccessid"  # their older signatures
    r"|policy|key-pair-id|keyname|urlprefix"  # CloudFront and Cloud CDN
    r"|s(v|s|rt?|pr?|t|es?|ip?|dd|k[a-z]+|[aud]+oid|cid))=",  # Azure
    re.I,
)
# A URL within a message. Punctuation at its end belongs to the sentence.
_URL_IN_TEXT = re.compile(r"""\b[a-z][a-z0-9+.-]{1,15}://[^\s"]*[^\s'".,:;)\]]""", re.I)


def without_credentials(location: str) -> str:
    """The path or URL without its login and signature, and so the same whoever signs it, and when.

    Other parts of a query stay, since they may say which file is meant.
    """
    if "://" not in location:
        return location
    location = _USER.sub(lambda found: found[1] or found[2], location)
    if not is_signed(location):
        return location
    url, _, query = location.partition("?")
    kept = [item for item in query.split("&") if not (_SECRET.match(item) or _SIGNING.match(item))]
    return f"{url}?{'&'.join(kept)}" if kept else url


def is_signed(location: str) -> bool:
    """Whether it is an HTTP URL with a signature or a token in its query."""
    items = location.partition("?")[2].split("&")
    return location.startswith(("http://", "https://")) and any(map(_SECRET.match, items))


def hide_credentials(text: str) -> str:
    """Apply `without_credentials` to each URL in a message."""
    if "://" not in text:
        return text
    text = _URL_IN_TEXT.sub(lambda url: without_credentials(url[0]), text)
    # Text that is no message may be a single URL with spaces in it.
    return text if ": " in text else without_credentials(text)
