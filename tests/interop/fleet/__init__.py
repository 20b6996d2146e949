"""Several Sentinels on one database, and the means to trouble them."""
