from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from grpc_health.v1 import health, health_pb2_grpc

import bdq
from bdq.serve.client.health import check_health


def test_a_server_that_answers_but_is_not_serving_is_unhealthy():
    server, service = grpc.server(ThreadPoolExecutor(1)), health.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(service, server)
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    check_health(address, 20)
    service.enter_graceful_shutdown()
    with pytest.raises(bdq.UnavailableError, match="is not serving"):
        check_health(address, 20)
    server.stop(0).wait()
