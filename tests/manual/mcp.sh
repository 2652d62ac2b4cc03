stack
with_wheel
echo made-up >token.txt
