import socket

import httpx
import pytest

from agent_comm.transports.http import client, fast_post

pytestmark = [pytest.mark.platform, pytest.mark.anyio]


async def test_a_refused_connection_is_called_that_by_every_client():
    """`doctor` finds its remedy by these words."""
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}"
    with pytest.raises(OSError) as by_poster:
        await fast_post.poster(url).post("/", {}, b"", lambda _: None)
    with pytest.raises(httpx.ConnectError) as by_async_client:
        async with client.http_client(url) as asking:
            await asking.get(url)
    with pytest.raises(httpx.ConnectError) as by_client:
        httpx.get(url, **client.client_options(url))
    causes = {client.explain(caught.value) for caught in (by_poster, by_async_client, by_client)}
    assert causes == {"Connection refused"}
