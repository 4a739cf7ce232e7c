// The C++ example's stream as a library that clients.py calls, for bdq's protocol and for Triton's.

#include <algorithm>
#include <functional>
#include <string>

#include "open_inference.grpc.pb.h"
#include "policy.grpc.pb.h"
#include "stream.h"

namespace {

constexpr int kTimeoutMs = 10000;
// From rows of observations to the number of action values written, or -1.
using Client = std::function<int(const float* observations, int rows, int size, float* actions)>;

template <class Service, class Request, class Reply>
struct Call {
  template <class Method>
  Call(const char* address, Method start)
      : stub(Service::NewStub(grpc::CreateChannel(address, grpc::InsecureChannelCredentials()))),
        stream(*stub, start) {}

  std::unique_ptr<typename Service::Stub> stub;
  Stream<Request, Reply> stream;
  Request request;
};

int Copy(const std::string& raw, float* actions) {
  return raw.copy(reinterpret_cast<char*>(actions), raw.size()) / sizeof(float);
}

}  // namespace

extern "C" {

Client* open_policy(const char* address, const char* model) {
  using namespace bdq::v1;
  auto call =
      std::make_shared<Call<Policy, ActRequest, ActReply>>(address, &Policy::Stub::AsyncActStream);
  call->request.set_model(model);
  return new Client([call](const float* observations, int rows, int size, float* actions) {
    call->request.set_sequence(call->request.sequence() + 1);
    call->request.set_batch(rows);
    call->request.set_raw_observation(observations, rows * size * sizeof(float));
    const auto* reply = call->stream.Step(call->request, kTimeoutMs);
    return reply && !reply->has_error() ? Copy(reply->raw_action(), actions) : -1;
  });
}

Client* open_inference(const char* address, const char* model) {
  using namespace inference;
  auto call = std::make_shared<Call<GRPCInferenceService, InferRequest, StreamReply>>(
      address, &GRPCInferenceService::Stub::AsyncModelStreamInfer);
  call->request.set_model_name(model);
  auto* input = call->request.add_inputs();
  input->set_name("observation");
  input->set_datatype("FP32");
  input->mutable_shape()->Resize(2, 0);
  call->request.add_raw_input_contents();
  return new Client([call, input](const float* observations, int rows, int size, float* actions) {
    input->set_shape(0, rows);
    input->set_shape(1, size);
    call->request.set_raw_input_contents(0, observations, rows * size * sizeof(float));
    const auto* reply = call->stream.Step(call->request, kTimeoutMs);
    if (!reply || !reply->error_message().empty()) return -1;
    return Copy(reply->infer_response().raw_output_contents(0), actions);
  });
}

int step(Client* client, const float* observations, int rows, int size, float* actions) {
  return (*client)(observations, rows, size, actions);
}

void close_client(Client* client) { delete client; }
}
