"""What wires layers to a context: the encoder, the stack and the ready network."""
