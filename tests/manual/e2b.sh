study
with_wheel
