"""`dk.Adapter` against LoRA, on a pretrained sentence encoder."""
