"""Programs on this machine: installing them into the cache, and starting them so that they end with nelcraft."""
