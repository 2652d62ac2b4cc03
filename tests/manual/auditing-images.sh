cp igvm/images/default.toml their.toml
cp igvm/images/default.lock their.lock
cp -r package/usr/lib/sealroom/images/default theirs
cp "$OVMF/OVMF.amdsev.fd" .
echo kernel >vmlinuz
echo initrd >initrd.img
