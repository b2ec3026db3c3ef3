"""Downloads from the Hugging Face hub, and the error message for each way in which one fails."""

import re
from http.client import responses
from pathlib import Path
from typing import Any

from mmtk.errors import MmtkError

_STATUS_HINTS = {
    401: "the repository does not exist or needs a valid token: check its name and run `hf auth login`",
    403: "access is denied: request it on the repository's page and check your token and proxy",
    404: "the repository or the file does not exist: check the name and HF_ENDPOINT",
    429: "the rate limit is exceeded: retry later or run `hf auth login` for a higher limit",
}
_NETWORK_MODULES = re.compile(r"(httpx|httpcore)\d*\b")  # the HTTP library depends on the client's version


def download_file(repository: str, file_name: str, hint: str) -> Path:
    """Returns the file's path in the cache. `hint` tells the user how to do without the download."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if isinstance(cached := try_to_load_from_cache(repository, file_name), str):
        return Path(cached)
    try:
        probe_file(repository, file_name)
        return Path(hf_hub_download(repository, file_name))
    except Exception as error:  # the client lets through the errors of whichever HTTP library it uses
        description = describe_download_error(error) or f"{summarize_error(error)}; retry"
        raise MmtkError(f"cannot download {repository}: {description}, or {hint}") from error


def probe_file(repository: str, file_name: str) -> None:
    """Raises unless the first request succeeds. A download would retry for 23 s, or minutes behind a firewall."""
    from huggingface_hub import constants, get_hf_file_metadata, hf_hub_url

    get_hf_file_metadata(hf_hub_url(repository, file_name), timeout=constants.HF_HUB_ETAG_TIMEOUT)


def describe_download_error(error: BaseException) -> str | None:
    """The cause and the fix, if an HTTP status, the network or the cache directory caused `error`."""
    from huggingface_hub.errors import HfHubHTTPError

    for cause in _list_causes(error):
        if isinstance(cause, HfHubHTTPError):
            return _describe_response(cause.response)
        if isinstance(cause, ConnectionError | TimeoutError) or _NETWORK_MODULES.match(type(cause).__module__):
            return f"{_format_error(cause)}; go online"
        if isinstance(cause, OSError) and cause.errno:
            return f"{cause.filename or 'the cache'}: {cause.strerror}; set HF_HOME to another directory"
    return None


def summarize_error(error: BaseException) -> str:
    """One line with the original error, and the outermost one that wraps it."""
    *wrappers, original = _list_causes(error)
    return ", reported as ".join(map(_format_error, [original, *wrappers[:1]]))


def _list_causes(error: BaseException) -> list[BaseException]:
    """Outermost first. The hub's client and transformers each wrap the original error in a generic one."""
    return [error, *(_list_causes(error.__cause__) if error.__cause__ else [])]


def _format_error(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split()):.160}"


def _describe_response(response: Any) -> str:
    status = response.status_code
    description = f"HTTP {status} {responses.get(status, '')}".strip()
    if server_message := response.headers.get("X-Error-Message"):
        description += f" ({server_message:.160})"
    return f"{description}; {_STATUS_HINTS.get(status, 'the server failed: retry later')}"
