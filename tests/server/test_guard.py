import socket

import pytest
from live_server import post, refusal, served

from lavis_hybridprompt.server.limits import MB, Limits

FORM = "Content-Type: multipart/form-data; boundary=x"
FILE_PART = b'--x\r\nContent-Disposition: form-data; name="image"; filename="a.png"\r\n\r\n'


@pytest.fixture(scope="module")
def client(blip_answerer):
    with served(blip_answerer, limits=Limits(upload_mb=1), hosts=["VQA.example"]) as client:
        yield client


def first_line(client, header, body):
    """Of the reply to a request that is never finished."""
    with socket.create_connection((client.base_url.host, client.base_url.port), 60) as connection:
        connection.sendall(
            f"POST /ask HTTP/1.1\r\nHost: localhost\r\n{FORM}\r\n{header}\r\n\r\n".encode() + body
        )
        return connection.makefile().readline()


def test_an_upload_over_the_limit_is_refused(client, images):
    image = images[0].read_bytes()
    assert "limit of 1 MB" in refusal(post(client, image.ljust(20 * MB)), 413)
    assert post(client, image.ljust(MB - 1000)).status_code == 200


def test_it_is_refused_before_it_ends_with_or_without_a_length(client):
    assert " 413 " in first_line(client, f"Content-Length: {MB + 1}", b"")
    chunks = (b"%x\r\n%b\r\n" % (len(part), part) for part in [FILE_PART, *[bytes(MB // 10)] * 10])
    assert " 413 " in first_line(client, "Transfer-Encoding: chunked", b"".join(chunks))


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:9", "127.0.0.1:9", "[::1]:9", "vqa.example:443"])
def test_it_answers_to_its_own_names(client, images, host):
    assert post(client, images[0], headers={"Host": host, "Origin": f"http://{host}"}).status_code == 200


@pytest.mark.parametrize("host", ["other.example", "localhost.other.example", "127.0.0.1.other.example:80"])
def test_another_sites_name_that_leads_here_is_refused(client, images, host):
    headers = {"Host": host, "Origin": f"http://{host}", "Sec-Fetch-Site": "same-origin"}
    assert "--allow-host" in refusal(post(client, images[0], headers=headers), 403)
    for path in ("/", "/health", "/docs"):
        refusal(client.get(path, headers=headers), 403)


@pytest.mark.parametrize(
    "origin", ["https://other.example", "null", "http://127.0.0.1:9", "http://127.0.0.1"]
)
@pytest.mark.parametrize("site", [{}, {"Sec-Fetch-Site": "same-site"}, {"Sec-Fetch-Site": "cross-site"}])
def test_another_sites_page_is_refused(client, images, origin, site):
    assert "other sites" in refusal(post(client, images[0], headers={"Origin": origin, **site}), 403)


def test_another_site_can_neither_read_nor_frame_it(client):
    for path in ("/", "/health", "/docs"):
        headers = client.get(path, headers={"Origin": "https://other.example"}).headers
        assert "access-control-allow-origin" not in headers
        assert "frame-ancestors 'none'" in headers["content-security-policy"]


def test_its_own_page_works_behind_a_proxy_that_changes_the_host(client, images):
    headers = {"Origin": "https://proxy.example", "Sec-Fetch-Site": "same-origin"}
    assert post(client, images[0], headers=headers).status_code == 200


def test_a_public_server_answers_to_any_name_but_not_to_other_sites(blip_answerer, images):
    with served(blip_answerer, hosts=None) as client:
        assert post(client, images[0], headers={"Host": "any.example"}).status_code == 200
        refusal(post(client, images[0], headers={"Origin": "https://other.example"}), 403)
