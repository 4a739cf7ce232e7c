"""The client through a real reverse proxy on loopback."""

import os
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest

import bdq
from bdq.serve.process import ServerProcess
from helpers import eventually

UP, DOWN = [1, 1, 7], [-1, -1, 7]
NGINX = """
daemon off; pid {folder}/pid; error_log {folder}/log;
events {{}}
http {{
  access_log off;
  client_body_temp_path {folder}; proxy_temp_path {folder}; fastcgi_temp_path {folder};
  uwsgi_temp_path {folder}; scgi_temp_path {folder};
  client_max_body_size 0;
  server {{ listen {front} http2; location / {{ {rule}; }} }}
}}
"""
HAPROXY = """
defaults
  mode http
  retries 0
  timeout connect 30s
  timeout client 60s
  timeout server 60s
listen policy
  bind {front} proto h2
  {rule}
"""
# For each proxy: its configuration, the rule that forwards, the rule that answers by itself, its
# arguments, and the signal that reloads it.
PROXIES = {
    "nginx": (NGINX, "grpc_pass {}", "return {}", ["-e", "stderr", "-c"], signal.SIGHUP),
    "haproxy": (
        HAPROXY,
        "server one {} proto h2",
        "http-request deny deny_status {}",
        ["-W", "-db", "-f"],
        signal.SIGUSR2,
    ),
}


class Proxy:
    def __init__(self, name, folder, address, backend):
        program = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
        if not program:
            pytest.skip(f"{name} is not installed")
        self._template, self._forward, self._answer, flags, self._reload = PROXIES[name]
        self.address, self.backend, self._folder = address, backend, folder
        self._configure(self._forward.format(backend))
        self.process = subprocess.Popen([program, *flags, folder / "config"])

    def reload(self, status=None):
        """From now on, answer new connections with `status`, or forward them if it is None."""
        rule = self._answer.format(status) if status else self._forward.format(self.backend)
        self._configure(rule)

        def has_reloaded():
            self.process.send_signal(self._reload)  # one is ignored while another is under way
            return any(f"HTTP {status}" in self.error() for _ in range(5))

        eventually(has_reloaded)

    def error(self):
        """What a new client is told, or "HTTP None" if it connects."""
        try:
            bdq.connect(self.address, connect_timeout=0.3).close()
        except bdq.UnavailableError as error:
            return str(error)
        return "HTTP None"

    def _configure(self, rule):
        text = self._template.format(folder=self._folder, front=self.address, rule=rule)
        (self._folder / "config").write_text(text)


@pytest.fixture(params=PROXIES)
def proxy(request, tmp_path, free_address):
    running = Proxy(request.param, tmp_path, free_address(), free_address())
    yield running
    running.process.terminate()
    running.process.wait()


def test_a_late_backend_a_reload_and_a_lost_backend(proxy, copy_file, local, observations):
    eventually(lambda: "HTTP 50" in proxy.error())
    with ThreadPoolExecutor(1) as pool:
        connecting = pool.submit(bdq.connect, proxy.address, 20, connect_timeout=60)
        with (
            ServerProcess(copy_file, "--max-batch", "100000", listen=proxy.backend) as server,
            connecting.result() as policy,
        ):
            assert policy.act(UP).tolist() == [1, 1]
            for status in (401, 404):  # these are final, so they do not wait for connect_timeout
                reloading = pool.submit(proxy.reload, status)
                while not reloading.done():  # the open stream goes on through the reload
                    assert [policy.act(x).tolist() for x in (UP, DOWN)] == [[1, 1], [-1, -1]]
                reloading.result()
                assert "cannot connect" not in eventually(
                    lambda: f"HTTP {status}" in (error := proxy.error()) and error  # noqa: B023
                )
            proxy.reload()
            assert policy.misses == 0

            rows = np.tile(observations, (300, 1))  # a unary call, on a new connection

            def batch():
                with suppress(bdq.UnavailableError):  # a worker from before the reload can answer
                    return [policy.act_batch(rows)]

            assert np.array_equal(eventually(batch)[0], local.act_batch(rows))
            assert policy.act(UP).tolist() == [1, 1]

            server.process.kill()
            server.process.wait()
            policy.timeout = 0.3

            def names_the_cause():
                with pytest.raises(bdq.UnavailableError) as miss:
                    policy.act(UP)
                return "HTTP 50" in str(miss.value)

            eventually(names_the_cause)
            policy.timeout = 20
            with ServerProcess(copy_file, listen=proxy.backend):
                assert policy.act(DOWN).tolist() == [-1, -1]
