stack
