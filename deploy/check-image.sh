#!/usr/bin/env bash
# Builds the serving image with buildah, runs its entry point and health check as its own user,
# and drives a simulator against it. Needs root, buildah and debootstrap, and no registry.
# The base is Debian with a copy of the Python behind .venv, which must be a standalone build.
#   deploy/check-image.sh POLICY.onnx ENV
set -euo pipefail
policy=$(realpath "$1") env=$2
cd "$(dirname "$0")/.."
bdq=.venv/bin/bdq base=localhost/bdq-base:3.14 image=localhost/bdq
export BUILDAH_ISOLATION=chroot
work=$(mktemp -d)
container="" runner=""
trap '[ -z "$runner" ] || stop_server; [ -z "$container" ] || buildah rm "$container" >/dev/null; rm -rf "$work"' EXIT

# buildah passes no signals on, so they go to the deepest process under it.
server_pid() {
  local pid=$runner child
  while child=$(pgrep --newest --parent "$pid"); do pid=$child; done
  echo "$pid"
}
stop_server() { kill -TERM "$(server_pid)"; }
image_config() { buildah inspect --type image --format "{{range .Docker.Config.$1}}{{.}} {{end}}" $image; }

if ! buildah inspect --type image $base >/dev/null 2>&1; then
  python=$(.venv/bin/python -c 'import sys; print(sys.base_prefix)')
  if [ "$python" = /usr ]; then echo "make .venv from a standalone Python, such as uv's" >&2; exit 1; fi
  debootstrap --variant=minbase --include=ca-certificates bookworm "$work/root" >/dev/null
  cp -a "$python/." "$work/root/usr/local"
  rm -rf "$work"/root/var/cache/apt/archives/*.deb "$work"/root/var/lib/apt/lists/*
  scratch=$(buildah from scratch)
  buildah add --quiet "$scratch" "$work/root" /
  buildah config --env PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$scratch"
  buildah commit --quiet --rm "$scratch" $base
fi
certificates=/etc/ssl/certs/ca-certificates.crt
buildah bud --quiet --pull-never --format docker --build-arg BASE=$base \
  --volume $certificates:$certificates:ro --tag $image .
buildah images --format '{{.Name}} {{.Size}}' | grep localhost/bdq

install --directory --mode 777 "$work/socket"
install -D --mode 644 "$policy" "$work/models/policy.onnx"
container=$(buildah from --pull-never $image)
inside=(buildah run --volume "$work/models:/models:ro" --volume "$work/socket:/run/bdq"
  --env BDQ_LISTEN=unix:/run/bdq/policy.sock "$container" --)
# `buildah run` ignores ENTRYPOINT and HEALTHCHECK, so they are read from the image.
read -ra entry_point <<<"$(image_config Entrypoint)"
read -ra health_check <<<"$(image_config Healthcheck.Test)"
healthy() { "${inside[@]}" "${health_check[@]:1}"; }

"${inside[@]}" python -c 'import importlib.util as i; assert not i.find_spec("torch")'
if healthy 2>/dev/null; then echo "healthy with no server" >&2; exit 1; fi
"${inside[@]}" "${entry_point[@]}" &
runner=$!
for _ in $(seq 30); do healthy 2>/dev/null && break; sleep 0.5; done
healthy
[ "$(ps -o uid= -p "$(server_pid)")" -eq 10001 ]

returns() { $bdq eval "$1" --env "$env" --episodes 3 --json | grep -o '"returns": [^]]*]'; }
served=$(returns "grpc://unix:$work/socket/policy.sock")
[ "$served" = "$(returns "$policy")" ]
stop_server
wait "$runner"
runner=""
echo "the image ran as user 10001, gave the file's own $served, and stopped cleanly"
