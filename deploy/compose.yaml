# A server and a simulator that share a Unix socket, with no network at all.
#   bdq export RUN --out deploy/models/policy.onnx
#   docker compose -f deploy/compose.yaml up --build
services:
  server:
    build: ..
    environment:
      BDQ_LISTEN: unix:/run/bdq/policy.sock
      BDQ_WATCH: "true"
    volumes:
      - ./models:/models:ro  # the folder, not the file: an export replaces the file
      - socket:/run/bdq
    network_mode: none
    read_only: true
    tmpfs: [/tmp]  # several workers share their metrics through files
    cap_drop: [ALL]
    restart: unless-stopped

  simulator:
    build:
      context: ..
      dockerfile: deploy/simulator.Dockerfile
    command: ["unix:/run/bdq/policy.sock", "--env", "${SIMULATOR_ENV:-Hopper-v5}"]
    volumes:
      - socket:/run/bdq
    network_mode: none
    depends_on:
      server:
        condition: service_healthy

volumes:
  socket:
