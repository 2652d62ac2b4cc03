# The main job on two vCPUs, with RAM above 4 GiB; then a look at the VMM's jail.
eval "$(sealroom dev up --state stack --warm 0)"
sealroom workload create study
printf 'a made-up key' | sealroom secret put key --workload study
id=$(sealroom sandbox create --workload study --cpus 2 --memory 3200M --disk 32M)
inside() { sealroom sandbox exec "$id" -- sh -c "$1" 2>/dev/null; }
echo "secret: $(inside 'cat /run/secrets/key')"
echo "vcpus: $(inside nproc)"
echo "high RAM: $(inside 'grep -c "start_pfn: *1048576$" /proc/zoneinfo')"
head -c 1000000 /dev/urandom >data
inside 'cat >data; sync; sleep 1; dd if=data iflag=direct bs=1M' <data | cmp - data && echo "data: whole"

vmm=/proc/$(pidof sealroom-vmm)
echo "user: $(($(awk '/^Uid/ { print $2 }' "$vmm/status") - ${vmm#/proc/}))"
echo "threads unconfined: $(grep -L '^Seccomp:.2' "$vmm"/task/*/status | wc -l)"
echo "capabilities: $(awk '/^CapEff/ { print $2 }' "$vmm/status")"
echo "files: $(ls -A "$vmm/root/" | wc -l)"
echo "largest file: $(awk '/^Max file size/ { print $5 }' "$vmm/limits")"
for kind in mnt net ipc uts cgroup; do
    [ "$(readlink "$vmm/ns/$kind")" = "$(readlink /proc/self/ns/$kind)" ] || echo "own namespace: $kind"
done
cgroup=/sys/fs/cgroup$(cut -d: -f3 "$vmm/cgroup")
echo "limits: $(cat "$cgroup/memory.max" "$cgroup/cpu.max" "$cgroup/pids.max" | xargs)"
for pid in $(cat "$cgroup/cgroup.procs"); do
    echo "in the cgroup as $(($(awk '/^Uid/ { print $2 }' "/proc/$pid/status") - pid)): $(cat "/proc/$pid/comm")"
done

sealroom sandbox kill "$id"
[ -e "$vmm" ] || [ -e "$cgroup" ] || echo "after kill: gone"

# A changed kernel never runs.
printf x | dd of="$(echo stack/hostd/images/*/kernel)" bs=1 seek=5000 conv=notrunc 2>/dev/null
sealroom sandbox create --workload study || true
