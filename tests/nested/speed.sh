# Boots the same pages on our VMM and on QEMU's microvm, both on KVM, alternately.
cat >qemu <<'END'
#!/bin/sh
for word; do
    shift
    case $word in tcg,*) word=kvm ;; qemu64,*) word=host ;; esac
    set -- "$@" "$word"
done
exec qemu-system-x86_64 "$@"
END
chmod +x qemu
sealroom dev up --warm 0 --state kvm --backend kvm >/dev/null
sealroom dev up --warm 0 --state emulated --backend emulated --qemu qemu >/dev/null
for backend in kvm emulated; do sealroom --config $backend/client.toml workload create w; done
for _ in 1 2 3 4 5; do
    for backend in kvm emulated; do
        export SEALROOM_CONFIG=$backend/client.toml
        id=$(sealroom sandbox create --workload w)
        if [ $backend = kvm ]; then
            sealroom sandbox exec "$id" -- head -c 2000000 /dev/zero >/dev/null
            # Every mapping but the guest's RAM.
            awk '/^Size:/ { size = $2 } /^Rss:/ && size < 262144 { sum += $2 } END { print "resident", sum }' \
                "/proc/$(pidof sealroom-vmm)/smaps"
        fi
        sealroom sandbox kill "$id"
    done
done
for backend in kvm emulated; do sed -n "s/.*after_ms=/$backend /p" $backend/hostd/hostd.log; done
