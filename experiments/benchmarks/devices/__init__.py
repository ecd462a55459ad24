"""Small recurrent models of audio devices with knobs."""
