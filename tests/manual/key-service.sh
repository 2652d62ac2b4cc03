real_report
export SEALROOM_CACHE=$PWD/cache
sealroom certs import vcek.der
sealroom certs export --out amd.pem
