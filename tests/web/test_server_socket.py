import pytest

from drupe.web.server_socket import create_access_policy, open_server_socket


def create_policy(host, extra_hosts=(), token=None):
    with open_server_socket(host, 0) as server_socket:
        return *create_access_policy(server_socket, host, extra_hosts, token), server_socket.getsockname()[1]


def test_loopback_policy_has_no_token():
    policy, local_url, port = create_policy("127.0.0.1")
    assert policy.token is None
    assert policy.network_urls == ()
    assert local_url == f"http://127.0.0.1:{port}/"


@pytest.mark.parametrize(("host", "extra_hosts"), [("0.0.0.0", []), ("127.0.0.1", ["Orchard.example"])])
def test_policy_generates_a_token_if_other_computers_can_connect(host, extra_hosts):
    policy, local_url, port = create_policy(host, extra_hosts)
    assert len(policy.token) >= 22
    assert local_url == f"http://127.0.0.1:{port}/?token={policy.token}"
    assert all(url.endswith(f":{port}/?token={policy.token}") for url in policy.network_urls)
    assert policy.allowed_hosts >= {name.lower() for name in extra_hosts}


def test_serve_rejects_a_port_in_use(run_command, tmp_path):
    with open_server_socket("127.0.0.1", 0) as server_socket:
        result = run_command("serve", "--port", server_socket.getsockname()[1], "--work", tmp_path)
    assert result.status == 2
    assert "another --port" in result.stderr


def test_serve_rejects_a_short_token(run_command, tmp_path, monkeypatch):
    monkeypatch.setenv("DRUPE_TOKEN", "1234")
    result = run_command("serve", "--port", 0, "--work", tmp_path)
    assert result.status == 2
    assert "16 or more" in result.stderr
