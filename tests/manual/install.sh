# The page finds the programs for itself.
PATH=${PATH#*:}
