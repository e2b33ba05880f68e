#!/usr/bin/env bash
# Runs a command beside a small Trino on loopback, one coordinator and one worker, and then stops it:
#
#   remote/server/trino/cluster.sh go test ./remote/server/trino
#
# The catalogs are tpch, memory and blackhole. The command finds the cluster in these variables:
#
#   HYBRIDDUCK_TRINO        HOST:PORT for HTTP, with no sign-in
#   HYBRIDDUCK_TRINO_TLS    HOST:PORT for HTTPS, where the user "ann" has the password "open sesame"
#   HYBRIDDUCK_TRINO_FILES  a folder with the certificate, cert.pem, and the key that signs JWTs, jwt.key (base64)
#
# Trino comes from conda-forge by way of micromamba, into TRINO_ENV, unless it is there already.
# It listens on the three ports from TRINO_PORT.
set -euo pipefail

env=${TRINO_ENV:-${XDG_CACHE_HOME:-$HOME/.cache}/hybridduck/trino}
port=${TRINO_PORT:-18080}
home=$env/opt/trino-server
if [ ! -d "$home" ]; then
  micromamba create -y -q -p "$env" -c conda-forge trino-server=434
fi

dir=$(mktemp -d)
pids=()
stop() {
  kill "${pids[@]}" 2>/dev/null || true
  wait
  rm -rf "$dir"
}
trap stop EXIT
trap 'exit 143' INT TERM
cd "$dir"

# Loading every plugin would take most of the start.
mkdir plugin catalog
ln -s "$home"/plugin/{tpch,memory,blackhole,password-authenticators} plugin
printf '%s\n' connector.name=tpch tpch.column-naming=STANDARD tpch.double-type-mapping=DECIMAL tpch.splits-per-node=2 >catalog/tpch.properties
printf '%s\n' connector.name=memory >catalog/memory.properties
printf '%s\n' connector.name=blackhole >catalog/blackhole.properties

openssl=$env/bin/openssl
"$openssl" req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=trino -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem 2>/dev/null
cat key.pem cert.pem >server.pem
"$openssl" rand -base64 32 >jwt.key
hash=$("$openssl" kdf -keylen 32 -kdfopt digest:SHA1 -kdfopt 'pass:open sesame' -kdfopt hexsalt:00ff -kdfopt iter:1000 PBKDF2 | tr -d : | tr A-F a-f)
echo "ann:1000:00ff:$hash" >passwords
printf '%s\n' password-authenticator.name=file "file.password-file=$dir/passwords" >password.properties
secret=$("$openssl" rand -hex 32)

# node NAME PORT PROPERTY...
node() {
  printf '%s\n' "node.id=$1" "http-server.http.port=$2" "${@:3}" node.environment=test \
    node.bind-ip=127.0.0.1 node.internal-address=127.0.0.1 "discovery.uri=http://127.0.0.1:$port" \
    "internal-communication.shared-secret=$secret" "plugin.dir=$dir/plugin" "catalog.config-dir=$dir/catalog" \
    http-server.log.enabled=false task.concurrency=2 task.max-worker-threads=4 >"$1.properties"
  nice "$env/bin/java" -Xmx1G -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=256M -XX:+ExitOnOutOfMemoryError \
    -Djdk.attach.allowAttachSelf=true -Dfile.encoding=UTF-8 "-Dconfig=$1.properties" \
    -cp "$home/lib/*" io.trino.server.TrinoServer >"$1.log" 2>&1 &
  pids+=($!)
}
node coordinator "$port" coordinator=true node-scheduler.include-coordinator=false query-manager.required-workers=1 \
  http-server.https.enabled=true "http-server.https.port=$((port + 1))" "http-server.https.keystore.path=$dir/server.pem" \
  http-server.authentication.type=PASSWORD,JWT http-server.authentication.allow-insecure-over-http=true \
  "password-authenticator.config-files=$dir/password.properties" "http-server.authentication.jwt.key-file=$dir/jwt.key"
node worker $((port + 2)) coordinator=false

ready() {
  grep -q 'SERVER STARTED' coordinator.log && grep -q 'SERVER STARTED' worker.log
}
until ready; do
  if ! kill -0 "${pids[0]}" || ! kill -0 "${pids[1]}" || ((SECONDS > 600)); then
    tail -n 40 coordinator.log worker.log >&2
    echo "Trino did not start" >&2
    exit 1
  fi
  sleep 1
done

cd "$OLDPWD"
HYBRIDDUCK_TRINO=127.0.0.1:$port HYBRIDDUCK_TRINO_TLS=127.0.0.1:$((port + 1)) HYBRIDDUCK_TRINO_FILES=$dir "$@"
