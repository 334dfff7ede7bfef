"""What to paste elsewhere in order to send a signal. A relay's URL and a token hold no character that needs quoting."""

from agent_comm.crypto.encoding import Json


def with_snippets(added: Json) -> Json:
    """A new source's details, with a snippet for each language under the key `kit`."""
    url, token = added["url"], added["token"]
    bearer = f"Bearer {token}"
    snippets = {
        "curl": f"curl -sS --fail-with-body '{url}' -g -H 'Authorization: {bearer}' -H 'Content-Type: text/plain' "
        "--data-binary 'The build passed'",
        "powershell": f"Invoke-RestMethod '{url}' -Method Post -Headers @{{Authorization = '{bearer}'}} "
        "-ContentType 'text/plain; charset=utf-8' -Body ([Text.Encoding]::UTF8.GetBytes('The build passed'))",
        "python": "from urllib.request import Request, urlopen\n"
        f'headers = {{"Authorization": "{bearer}", "Content-Type": "text/plain"}}\n'
        f'print(urlopen(Request("{url}", "The build passed".encode(), headers), timeout=30).read().decode())',
        "link": f"{url}/browser#token={token}&body=The+build+passed",
    }
    return added | {"kit": snippets}
