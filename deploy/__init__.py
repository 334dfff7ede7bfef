"""Files for running a node unattended. It is a package so that `service install` finds templates/ in a wheel."""
