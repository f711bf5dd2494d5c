"""A browser for $BROWSER: it follows redirects with cookies, and stays on loopback."""

import sys
from urllib.parse import urlsplit

import httpx2


def visit(url, until=None):
    """The last response; or the first address that starts with `until`, which is not opened."""
    with httpx2.Client(trust_env=False, timeout=60) as client:
        while not (until and url.startswith(until)):
            assert urlsplit(url).hostname in ("127.0.0.1", "localhost"), url
            response = client.get(url)
            if response.next_request is None:
                return response
            url = str(response.next_request.url)
        return url


if __name__ == "__main__":
    visit(sys.argv[1])
