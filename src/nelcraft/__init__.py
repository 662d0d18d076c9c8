"""nelcraft. The public functions and types are those of `nelcraft.api`; every other module is internal."""
