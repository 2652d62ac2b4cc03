stack
echo made-up >key.txt
