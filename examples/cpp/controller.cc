// A controller built from protos/policy.proto alone. Each line of standard input is one
// observation, and each line of standard output is its action. An empty line begins a new episode.
//
//   make -C examples/cpp
//   echo "0.1 0.2 0.3" | examples/cpp/build/controller 127.0.0.1:50051

#include <grpcpp/grpcpp.h>

#include <iomanip>
#include <iostream>
#include <sstream>
#include <string>

#include "policy.grpc.pb.h"
#include "stream.h"

namespace {

int Fail(const std::string& cause) {
  std::cerr << cause << '\n';
  return 1;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 2) return Fail("usage: controller ADDRESS [TIMEOUT_MS]");
  const int timeout_ms = argc > 2 ? std::stoi(argv[2]) : 50;

  grpc::ChannelArguments options;
  options.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  auto stub = bdq::v1::Policy::NewStub(
      grpc::CreateCustomChannel(argv[1], grpc::InsecureChannelCredentials(), options));

  bdq::v1::SpecReply spec;
  grpc::ClientContext context;
  context.set_deadline(In(5000));
  context.set_wait_for_ready(true);
  if (auto status = stub->GetSpec(&context, {}, &spec); !status.ok()) {
    return Fail(status.error_message());
  }

  Stream<bdq::v1::ActRequest, bdq::v1::ActReply> stream(*stub,
                                                        &bdq::v1::Policy::Stub::AsyncActStream);
  bdq::v1::ActRequest request;
  request.set_contract(spec.contract());  // a model with other joints will refuse the request
  request.set_episode_start(true);
  for (std::string line; std::getline(std::cin, line);) {
    if (line.empty()) {
      request.clear_state();
      request.set_episode_start(true);
      continue;
    }
    request.set_sequence(request.sequence() + 1);
    request.clear_observation();
    std::istringstream values(line);
    for (float value; values >> value;) request.add_observation(value);

    const auto* reply = stream.Step(request, timeout_ms);
    if (!reply) return Fail("no action in time");
    if (reply->has_error()) return Fail(reply->error().message());
    if (reply->sequence() != request.sequence() || reply->action_size() != spec.branches_size() ||
        reply->next_state_size() != static_cast<int>(spec.state_size())) {
      return Fail("the reply does not fit this step");
    }
    for (float value : reply->action()) std::cout << std::setprecision(9) << value << ' ';
    std::cout << std::endl;
    // The state moves on only with an action that is applied. It is empty if the policy has none.
    *request.mutable_state() = reply->next_state();
    request.set_episode_start(false);
  }
}
