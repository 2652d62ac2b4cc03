# One launch, and the cgroups of its VMM as they are while it runs.
(
    until pid=$(pidof sealroom-vmm) && grep -q 'pids:/sealroom' "/proc/$pid/cgroup"; do sleep 1; done
    echo "cgroups: $(grep -c ':/sealroom-.*/vm-' "/proc/$pid/cgroup")"
    echo "limits: $(cat /sys/fs/cgroup/memory/sealroom-*/vm-*/memory.limit_in_bytes)"
) &
sealroom doctor --launch
echo "left behind: $(find /sys/fs/cgroup -name 'sealroom-*' | wc -l)"
