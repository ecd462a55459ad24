"""`dk.Surrogate` against the tools of simulation engineers, on public runs."""
