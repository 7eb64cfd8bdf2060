"""`ringlet devices --check`: runs every kind of GPU kernel against the CPU."""
