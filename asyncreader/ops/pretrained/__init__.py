"""The operators that a pretrained image model expects, from the settings of its library."""
