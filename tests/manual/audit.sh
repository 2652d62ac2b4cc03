study
sealroom run --workload study -- true
