stack
cp -r package/usr/lib/sealroom/images/default image-1
cp -r "$SEALROOM_PROGRAMS/images/example-job" image-2
