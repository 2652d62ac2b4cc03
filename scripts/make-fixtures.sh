#!/bin/bash
# make-fixtures.sh FOLDER adds a sample of each format to a folder that has only configuration/.
set -euo pipefail
out=$(realpath "$1")
root=$(realpath "$(dirname "$0")/..")
built=${SEALROOM_PROGRAMS:-$root/target/debug}
postgres=$(echo /usr/lib/postgresql/*/bin)
[ "$(ls "$out")" = configuration ] || { echo "$out must hold configuration/ and nothing else" >&2 && exit 2; }
export PATH=$built:$PATH

work=$(mktemp -d)
chmod 755 "$work"
cd "$work"
# PostgreSQL refuses to run as root.
as=()
if [ "$(id -u)" = 0 ]; then as=(runuser -u nobody --); fi
clean_up() {
    sealroom dev down --state state || true
    [ ! -e postgres/postmaster.pid ] || "${as[@]}" "$postgres/pg_ctl" -s -D postgres stop
    rm -rf "$work"
}
trap clean_up EXIT
mkdir audit database image job

eval "$(sealroom dev up --state state --backend emulated --warm 0)"
sealroom workload create study --policy "$out/configuration/policy.toml" --rules "$out/configuration/rules.toml"
printf older | sealroom secret put key --workload study
printf newer | sealroom secret put key --workload study
printf brokered | sealroom secret put token --workload study --broker-for api.example.test
id=$(sealroom sandbox create --workload study --workspace notes)
sealroom sandbox exec "$id" -- sh -c 'mkdir folder; echo kept >folder/file; chmod 640 folder/file; ln -s folder/file link'
sealroom sandbox identity "$id" --out identity
date -u +%FT%TZ >identity/time
sealroom sandbox pause "$id"
sealroom audit receipts "$id" --out receipts
receipts=(receipts/*)
cp "${receipts[0]}" audit/receipt

cp -r "$built/images/example-job" summariser
sealroom image keygen --out signer.pem
sealroom image sign summariser --key signer.pem --name summary --version 1
cp summariser/{image.json,snp-1.igvm,reference.cose} signer.pem.pub image
sealroom workload create summary --image summariser --signer signer.pem.pub --locked
mkdir job/in
printf 'age\n30\n50\n' >job/in/ages.csv
sealroom job submit --workload summary --input job/in >job/id
sealroom job fetch "$(cat job/id)" --out job/out --wait

sealroom audit checkpoint >audit/checkpoint
sealroom audit export --out audit/export.jsonl
sealroom dev down --state state
sealroom verifier backup --state state/verifier --out database/backup.jsonl

mkdir postgres restored
[ "${#as[@]}" = 0 ] || chown nobody postgres
"${as[@]}" "$postgres/initdb" -D postgres -A trust -U sealroom -E UTF8 --locale C >/dev/null
"${as[@]}" "$postgres/pg_ctl" -s -D postgres -l postgres/log -o "-h '' -k $work/postgres" start
connection="host=$work/postgres user=sealroom dbname=postgres"
printf "version = 1\ndatabase.postgres.connection = '%s'\n" "$connection" >restored/verifier.toml
cp state/verifier/master.key restored
sealroom verifier restore --state restored database/backup.jsonl
"$postgres/pg_dump" --no-owner --file database/postgres.sql "$connection"

cp -r --parents audit database identity image job state/{owner.pem,jobs} state/verifier/{*.toml,*.pem,*.key,*.db} \
    state/hostd/{simulator.key,usage.json,workspaces} "$out"
# shellcheck disable=SC2012 # Cargo's names are plain.
cp "$(ls -t "$built"/build/sealroom-proto-*/out/descriptors.bin | head -1)" "$out"
# The fuzzer reads them as another user.
chmod -R go+rX "$out"
