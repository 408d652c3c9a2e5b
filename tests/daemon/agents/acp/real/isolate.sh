# Usage: unshare --net --map-root-user sh isolate.sh PORT SOCKET COMMAND...
# Run COMMAND in the new network namespace, with loopback's PORT forwarded to the model's Unix SOCKET.
set -eu
ip link set lo up
socat "TCP-LISTEN:$1,bind=127.0.0.1,fork" "UNIX-CONNECT:$2" </dev/null >/dev/null 2>&1 &
shift 2
exec "$@"
