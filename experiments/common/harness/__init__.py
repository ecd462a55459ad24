"""What every command uses: options, the networks, training, and the results folder."""
