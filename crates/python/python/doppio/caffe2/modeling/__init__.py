"""How parameters are described and initialised."""
