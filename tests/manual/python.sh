study
with_wheel
sealroom workload create summary --image "$SEALROOM_PROGRAMS/images/example-job" --locked
real_report
