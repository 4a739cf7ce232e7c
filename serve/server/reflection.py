"""Server reflection, under both of its names. grpcio implements only the older, v1alpha."""

from collections.abc import Sequence

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, text_format
from grpc_reflection.v1alpha import reflection, reflection_pb2

V1_SERVICE = "grpc.reflection.v1.ServerReflection"


def add_reflection(
    server: grpc.aio.Server, services: Sequence[str], pool: descriptor_pool.DescriptorPool
) -> None:
    """Describe `services`, whose files are in `pool`. The two versions differ only in name."""
    older = descriptor_pb2.FileDescriptorProto.FromString(reflection_pb2.DESCRIPTOR.serialized_pb)
    renamed = text_format.MessageToString(older).replace("v1alpha", "v1")
    newer = text_format.Parse(renamed, descriptor_pb2.FileDescriptorProto())
    newer.ClearField("options")  # they mark v1alpha as deprecated
    pool.Add(older)
    pool.Add(newer)
    names = reflection.SERVICE_NAME, V1_SERVICE
    handler: grpc.RpcMethodHandler = grpc.stream_stream_rpc_method_handler(
        reflection.aio.ReflectionServicer([*services, *names], pool).ServerReflectionInfo,
        reflection_pb2.ServerReflectionRequest.FromString,
        reflection_pb2.ServerReflectionResponse.SerializeToString,
    )
    methods = {"ServerReflectionInfo": handler}
    server.add_generic_rpc_handlers(
        [grpc.method_handlers_generic_handler(name, methods) for name in names]
    )
